//! Shared mode, against the eight rules of `src/native/patch/mod.rs`.
//!
//! | Module | Checks |
//! |---|---|
//! | `race` | real threads, at random |
//! | `interleavings` | every schedule of a real hit's instructions among the cache's real writes |
//! | `paused` | the Rust code of a cell's hit, paused at each instruction |
//! | `order` | each store to code, and each `membarrier`, in the order that they happen |
//! | `fields` | that what changes under a running thread lies in one word, in every sort of body |
//! | `refused` | what running threads find while a write is refused and taken back |
//! | `midway` | a hit in a routine, or under a stop of the world, while its site changes |
//! | `adding` | that readers of an object see a new field before the map that has it |
//! | `uncached` | that an access which learns nothing takes no lock |
//! | `overtaken` | that such an access caches no map that was invalidated while it was paused |
//! | `registering` | that a thread which has not registered is refused, and that an idle one is logged |
//!
//! The first four also run against a broken protocol, and must notice. Where there
//! is no machine code, only `race` and `registering` run, over cells.

#[cfg(native)]
mod adding;
#[cfg(native)]
mod fields;
#[cfg(native)]
mod interleavings;
#[cfg(native)]
mod midway;
#[cfg(native)]
mod order;
#[cfg(native)]
mod overtaken;
#[cfg(native)]
mod paused;
mod race;
#[cfg(native)]
mod refused;
mod registering;
#[cfg(native)]
mod uncached;

use icpatch::{Cache, Options, Shared, Stopped};
use test_support::BEST_STRATEGY;
use test_support::atomic_vm::Vm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(native), expect(dead_code, reason = "only a paused thread is sure to see the harm"))]
enum Protocol {
    Sound,
    /// The reader has stopped the world, and an unregistered thread changes the cache.
    Bystander,
    /// Retargets in place and frees at once, as exclusive mode does.
    Unsound,
}

impl Protocol {
    /// The protocol holds for this thread while the result lives.
    fn impose(self, cache: &Cache<Vm, Shared>) -> Option<Stopped<'_, Vm>> {
        // SAFETY: a bystander is not registered. The unsound protocol's caller is to see the harm.
        (self != Self::Sound).then(|| unsafe { cache.world_is_stopped() })
    }

    /// Runs `change` on the thread that changes the cache.
    #[cfg(native)]
    fn change(self, change: impl FnOnce() + Send) {
        match self {
            Self::Bystander => std::thread::scope(|scope| scope.spawn(change).join().unwrap()),
            Self::Sound | Self::Unsound => change(),
        }
    }
}

fn open(vm: Vm, options: Options) -> Cache<Vm, Shared> {
    vm.open(options.strategy(BEST_STRATEGY)).unwrap()
}

/// It takes two, since a case that moves inline after the first leaves its stub behind.
#[cfg(native)]
fn end_grace_period(cache: &Cache<Vm, Shared>, thread: &icpatch::Thread) {
    thread.safepoint();
    cache.reclaim();
    thread.safepoint();
    assert_eq!(cache.reclaim(), 0);
}

/// Checks that `body`, run in a process of its own, finds a wrong value or crashes.
#[cfg(native)]
fn goes_wrong(body: impl FnOnce()) {
    use test_support::{Run, child::rerun, trap};

    if let Some(Run { code, signal, stderr: report, .. }) = rerun(&[], body) {
        eprintln!("code {code:?}, signal {signal:?}\n{report}");
        let crashed = matches!(signal, Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGILL));
        // The last two come from junk in a freed record, cell or site, on which the library panics.
        let noticed = [
            "wrong value",
            "wrong slot",
            "runs away",
            trap::RAN_FREED_CODE,
            "panicked at src/",
            "0x5a5a5a5a",
        ];
        assert!(crashed || noticed.iter().any(|words| report.contains(words)), "nothing noticed");
    }
}
