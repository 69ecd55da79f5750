//! A write that would raise a signal only fails.

use std::io::{BufWriter, Write, pipe};
use std::{mem, ptr};

use icpatch::trace::{JsonLines, Text, V8Log};
use icpatch::{Error, Options};
use libc::{SIGPIPE, SIGXFSZ, c_int};
use test_support::child::alone;
use test_support::restrict::limit;

use crate::vm::{self, Object};

/// Whether `signal` is blocked, and whether it is pending.
fn status(signal: c_int) -> [bool; 2] {
    // SAFETY: the calls only fill the sets.
    unsafe {
        let [mut blocked, mut pending] = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        libc::sigpending(&mut pending);
        [blocked, pending].map(|set| libc::sigismember(&set, signal) == 1)
    }
}

/// Runs a VM with each sink on a writer from `open`, whose writes fail with `errno`.
fn survives<W: Write + Send + 'static>(open: impl Fn() -> W, errno: c_int) {
    let sinks: [fn(W) -> Options; 5] = [
        |writer| Options::new().sink(Text::new(writer)),
        |writer| Options::new().sink(Text::buffered(writer)),
        |writer| Options::new().sink(JsonLines::new(writer)),
        |writer| Options::new().sink(V8Log::new(writer)),
        |writer| Options::new().sink(Text::new(BufWriter::new(writer))),
    ];
    for (number, sink) in sinks.into_iter().enumerate() {
        let cache = vm::cache(sink(open()));
        let run = |sites: usize| {
            for function in (0..sites).map(|_| vm::load_stub(&cache, "f")) {
                let loads = [(); 3].map(|()| vm::load(&cache, &function, &Object::plain(1)));
                assert_eq!(loads[2], 1001);
            }
        };
        run(600);
        let Err(Error::Dropped(dropped)) = cache.flush() else {
            panic!("sink {number} lost nothing")
        };
        assert!(dropped.count() > 0 && dropped.cause().raw_os_error() == Some(errno), "{dropped}");
        // These lines are written as the cache is dropped.
        run(1);
    }
}

#[test]
fn a_log_that_reaches_the_limit_on_file_size_loses_events() {
    alone(|| {
        for size in [1000, 0] {
            limit(libc::RLIMIT_FSIZE, size);
            survives(|| tempfile::tempfile().unwrap(), libc::EFBIG);
        }
        assert_eq!(status(SIGXFSZ), [false; 2]);
    });
}

#[test]
fn a_closed_pipe_loses_events_in_a_host_that_has_not_ignored_its_signal() {
    alone(|| {
        // SAFETY: this is how a C program starts.
        unsafe { libc::signal(SIGPIPE, libc::SIG_DFL) };
        survives(|| pipe().unwrap().1, libc::EPIPE);
        assert_eq!(status(SIGPIPE), [false; 2]);
    });
}

#[test]
fn a_vm_that_blocks_the_signal_keeps_its_own_and_gets_none_of_ours() {
    alone(|| {
        // SAFETY: the signal stays blocked.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&mut set, SIGPIPE);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            survives(|| pipe().unwrap().1, libc::EPIPE);
            assert_eq!(status(SIGPIPE), [true, false]);
            libc::raise(SIGPIPE);
        }
        survives(|| pipe().unwrap().1, libc::EPIPE);
        assert_eq!(status(SIGPIPE), [true, true]);
    });
}

/// What other systems use. There the signal may go to any thread, as one from `kill` does here.
#[path = "../../src/os/quiet_process.rs"]
mod quiet_process;

mod fork {
    pub fn enter() -> impl Sized {}
}

#[test]
fn where_any_thread_may_get_the_signal_it_is_ignored_until_the_last_write_ends() {
    use quiet_process::QuietWrites;
    alone(|| {
        // SAFETY: this is how a C program starts.
        let reset = |signal| unsafe { libc::signal(signal, libc::SIG_DFL) };
        reset(SIGPIPE);
        let [first, second] = [(); 2].map(|()| QuietWrites::begin());
        drop(first);
        // SAFETY: the calls touch no memory.
        assert_eq!([SIGPIPE, SIGXFSZ].map(|it| unsafe { libc::kill(libc::getpid(), it) }), [0; 2]);
        drop(second);
        assert_eq!([SIGPIPE, SIGXFSZ].map(reset), [libc::SIG_DFL; 2]);
    });
}
