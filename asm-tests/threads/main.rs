//! Shared mode, against the eight rules of `src/patch/mod.rs`.
//!
//! | Module | Checks |
//! |---|---|
//! | `race` | real threads, at random |
//! | `interleavings` | every schedule of a real hit's instructions among the cache's real writes |
//! | `paused` | the Rust code of a cell's hit, paused at each instruction |
//! | `order` | each store to code, and each `membarrier`, in the order that they happen |
//! | `grace_model` | the grace period's atomics, under loom |
//!
//! Each also runs against a broken protocol, and must notice.

#[path = "../hosts/child.rs"]
mod child;
mod grace_model;
mod interleavings;
mod order;
mod paused;
mod race;
mod trap;
mod vm;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use icpatch::{Cache, Options, Shared, Stopped, Strategy};

use vm::Vm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Sound,
    /// Retargets in place and frees at once, as exclusive mode does.
    Unsound,
}

impl Protocol {
    /// The protocol holds while the result lives.
    fn impose(self, cache: &Cache<Vm, Shared>) -> Option<Stopped<'_, Vm>> {
        // SAFETY: none. The world is not stopped, and the caller is to see the harm.
        (self == Self::Unsound).then(|| unsafe { cache.world_is_stopped() })
    }
}

fn open(vm: Vm, options: Options) -> Cache<Vm, Shared> {
    Cache::shared(vm.layout(), vm, options.strategy(Strategy::Dual)).unwrap()
}

/// Checks that `body`, run in a process of its own, finds a wrong value or crashes.
fn goes_wrong(body: impl FnOnce()) {
    use std::os::unix::process::ExitStatusExt;

    if let Some(output) = child::rerun(&[], body) {
        let report = String::from_utf8_lossy(&output.stderr);
        eprintln!("{}\n{report}", output.status);
        let crashes = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL];
        let crashed: bool = output.status.signal().is_some_and(|signal| crashes.contains(&signal));
        let noticed = ["wrong value", "wrong slot", "runs away", trap::RAN_FREED_CODE];
        assert!(crashed || noticed.iter().any(|words| report.contains(words)), "nothing noticed");
    }
}

/// Does for freed records what the cache's traps do for freed code.
struct Poisoning;

thread_local! {
    /// Keeps the poison in place, where a new record could otherwise pass for the freed one.
    static NEVER_REUSE: Cell<bool> = const { Cell::new(false) };
}

#[global_allocator]
static ALLOCATOR: Poisoning = Poisoning;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Poisoning {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is the caller's to give up.
        unsafe {
            block.write_bytes(0x5A, layout.size());
            let block: *mut u8 = std::hint::black_box(block);
            if !NEVER_REUSE.get() {
                System.dealloc(block, layout);
            }
        }
    }
}
