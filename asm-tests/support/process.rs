//! Watching this process: its allocations and its mappings.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ops::Range;

use icpatch::Strategy;
use region::Protection;

/// The strategies that have executable memory.
pub const STRATEGIES: [Strategy; 2] = [Strategy::Dual, Strategy::Protect];

#[derive(Clone, Copy, Debug)]
pub struct Allocations {
    pub count: u64,
    pub live_bytes: isize,
}

thread_local! {
    static SO_FAR: Cell<Allocations> = const { Cell::new(Allocations { count: 0, live_bytes: 0 }) };
}

/// What this thread has allocated so far.
pub fn allocations() -> Allocations {
    SO_FAR.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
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
        // SAFETY: the caller's promise. The junk makes a read of a freed record go wrong.
        unsafe {
            block.write_bytes(0x5A, layout.size());
            System.dealloc(block, layout);
        }
    }
}

/// Each mapping's addresses and permissions, such as `r-xp`.
pub fn mappings() -> Vec<(Range<usize>, String)> {
    let parse = |line: &str| {
        let mut words = line.split(['-', ' ']).map(|word| usize::from_str_radix(word, 16).unwrap());
        let range = words.next().unwrap()..words.next().unwrap();
        (range, line.split(' ').nth(1).unwrap().to_owned())
    };
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().map(parse).collect()
}

/// Changes a byte of code behind the cache's back, as a debugger does, and gives the old one.
///
/// # Safety
/// `address` is in code that this test owns, and that is not running.
pub unsafe fn overwrite(address: usize, byte: u8) -> u8 {
    let at = address as *mut u8;
    // SAFETY: the caller's promise.
    unsafe {
        region::protect(at, 1, Protection::READ_WRITE).unwrap();
        let old = at.replace(byte);
        region::protect(at, 1, Protection::READ_EXECUTE).unwrap();
        old
    }
}
