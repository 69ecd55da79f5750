//! A VM's own fork handlers, whenever they were registered.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, yield_now};

use icpatch::Strategy::{self, Dual, Protect};
use icpatch::{Exclusive, Form, Kind, Name, Position, Shared, Sites, Writer};
use test_support::atomic_vm::{FIELD, Site};
use test_support::child::{alone, fork};
use test_support::{Distance, OwnMemory, TestMode, allocations};

use crate::{exclusive, exercise, open};

/// The VM's lock, which its handlers hold across a fork.
static LOCKED: AtomicBool = AtomicBool::new(false);
static FORKING: AtomicBool = AtomicBool::new(false);

fn wait_for(condition: impl Fn() -> bool) {
    while !condition() {
        yield_now();
    }
}

fn lock() {
    wait_for(|| !LOCKED.swap(true, SeqCst));
}

fn unlock() {
    LOCKED.store(false, SeqCst);
}

fn lock_for_fork() {
    FORKING.store(true, SeqCst);
    lock();
}

#[derive(Clone, Copy, PartialEq)]
enum Registered {
    InAConstructor,
    BeforeTheFirstCache,
    AfterIt,
}
use Registered::*;

type Hook = &'static dyn Fn();

thread_local! {
    /// Which of the handlers act in this thread's forks, and what they do before and after.
    static HOOKS: Cell<Option<(Registered, [Hook; 2])>> = const { Cell::new(None) };
}

fn register<const WHEN: u8>() {
    extern "C" fn run<const WHEN: u8, const HOOK: usize>() {
        HOOKS.get().filter(|(when, _)| *when as u8 == WHEN).inspect(|(_, hooks)| hooks[HOOK]());
    }
    let [before, after] = [run::<WHEN, 0> as unsafe extern "C" fn(), run::<WHEN, 1>];
    // SAFETY: the handlers are functions of this program.
    assert_eq!(unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) }, 0);
}

/// The earliest priority that C gives a program.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn constructor() {
        register::<{ InAConstructor as u8 }>();
    }
    constructor
};

/// Runs `test` in a new process for each time of registering, and ends it if it hangs.
fn in_each_order(test: impl Fn(Registered)) {
    for when in [InAConstructor, BeforeTheFirstCache, AfterIt] {
        let child = fork(|| {
            // SAFETY: the call touches no memory.
            unsafe { libc::alarm(30) };
            register::<{ BeforeTheFirstCache as u8 }>();
            drop(exclusive(Dual).unwrap());
            register::<{ AfterIt as u8 }>();
            test(when);
        });
        child.succeeds();
    }
}

fn patches_while_it_holds_the_lock<M: TestMode>(strategy: Strategy) {
    in_each_order(|when| {
        HOOKS.set(Some((when, [&lock_for_fork, &unlock])));
        scope(|scope| {
            scope.spawn(|| {
                let (cache, log) = open::<M>(strategy).unwrap();
                let _thread = M::register(&cache);
                lock();
                wait_for(|| FORKING.load(SeqCst));
                exercise(&cache, &log);
                unlock();
            });
            wait_for(|| LOCKED.load(SeqCst));
            fork(|| ()).succeeds();
        });
    });
}

#[test]
fn a_handler_may_wait_for_a_thread_that_patches() {
    alone(|| {
        patches_while_it_holds_the_lock::<Exclusive>(Dual);
        patches_while_it_holds_the_lock::<Exclusive>(Protect);
        patches_while_it_holds_the_lock::<Shared>(Dual);
    });
}

fn uses_a_cache<M: TestMode>() {
    in_each_order(|when| {
        let (cache, log) = &*Box::leak(Box::new(open::<M>(Dual).unwrap()));
        let _thread = M::register(cache);
        let site = &*Box::leak(Box::new(Site::code(cache, Kind::Load, FIELD).unwrap()));
        let before = Box::leak(Box::new(|| site.settles(cache, log, &[0], FIELD)));
        let after = Box::leak(Box::new(|| {
            site.hits(cache, log, &[0], FIELD);
            site.settles(cache, log, &[1], FIELD);
        }));
        HOOKS.set(Some((when, [before, after])));
        fork(|| site.hits(cache, log, &[0, 1], FIELD)).succeeds();
        site.hits(cache, log, &[0, 1], FIELD);
    });
}

#[test]
fn a_handler_may_use_a_cache() {
    alone(|| {
        uses_a_cache::<Exclusive>();
        uses_a_cache::<Shared>();
    });
}

static OPENING: AtomicBool = AtomicBool::new(false);

/// Takes the VM's lock for each write, once a fork has it.
struct Locking(OwnMemory);

// SAFETY: `OwnMemory` does the work.
unsafe impl Writer for Locking {
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8> {
        OPENING.store(true, SeqCst);
        wait_for(|| FORKING.load(SeqCst));
        lock();
        self.0.open(range)
    }

    fn close(&mut self, range: Range<usize>) {
        self.0.close(range);
        unlock();
    }
}

#[test]
fn the_writer_of_an_exclusive_cache_may_wait_for_a_handler() {
    fn lock_first() {
        lock();
        FORKING.store(true, SeqCst);
    }
    let attach = || {
        let (cache, _) = exclusive(Dual).unwrap();
        let template = cache.template(Form::callable(Kind::Load)).unwrap();
        let memory = OwnMemory::new(4096, &raw const OPENING as usize, Distance::Far);
        memory.write(memory.address(), template.bytes());
        let mut sites = Sites::new("f");
        sites.add(0, &template, Name(FIELD), Position::default());
        let code = memory.address()..memory.address() + 4096;
        // SAFETY: the writer keeps the memory mapped.
        unsafe { cache.attach(code, sites, Locking(memory)) }.unwrap();
    };
    alone(|| {
        in_each_order(|when| {
            HOOKS.set(Some((when, [&lock_first, &unlock])));
            scope(|scope| {
                scope.spawn(attach);
                wait_for(|| OPENING.load(SeqCst));
                fork(|| ()).succeeds();
            });
        });
    });
}

#[test]
fn our_handlers_neither_allocate_nor_free() {
    alone(|| {
        let (cache, log) = exclusive(Dual).unwrap();
        exercise(&cache, &log);
        let heap = || (allocations().count, allocations().live_bytes);
        let before = heap();
        let mut status = -1;
        // SAFETY: the child only counts, and exits. The tests' own `fork` would allocate.
        unsafe {
            match libc::fork() {
                0 => libc::_exit((heap() != before).into()),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        assert_eq!((heap(), status), (before, 0));
    });
}
