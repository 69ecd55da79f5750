//! The allocator of every test binary. It counts, and it fills freed blocks with junk, which does
//! for freed records what the cache's traps do for freed code.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy, Debug)]
pub struct Allocations {
    pub count: u64,
    pub live_bytes: isize,
}

thread_local! {
    static SO_FAR: Cell<Allocations> = const { Cell::new(Allocations { count: 0, live_bytes: 0 }) };
    static NEVER_REUSE: Cell<bool> = const { Cell::new(false) };
}

/// What this thread has allocated so far.
pub fn allocations() -> Allocations {
    SO_FAR.get()
}

/// Keeps the junk in what this thread frees, where a new record could otherwise pass for the old.
pub fn never_reuse_memory() {
    NEVER_REUSE.set(true);
}

struct Watchful;

#[global_allocator]
static ALLOCATOR: Watchful = Watchful;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Watchful {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Allocations { count, live_bytes } = SO_FAR.get();
        SO_FAR
            .set(Allocations { count: count + 1, live_bytes: live_bytes + layout.size() as isize });
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Allocations { count, live_bytes } = SO_FAR.get();
        SO_FAR.set(Allocations { count, live_bytes: live_bytes - layout.size() as isize });
        // SAFETY: the caller's promise.
        unsafe {
            block.write_bytes(0x5A, layout.size());
            // Otherwise the optimiser drops a write to a block that is about to be freed.
            let block = std::hint::black_box(block);
            if !NEVER_REUSE.get() {
                System.dealloc(block, layout);
            }
        }
    }
}
