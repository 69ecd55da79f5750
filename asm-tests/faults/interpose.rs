//! This binary's own copies of libc's system call wrappers, which the library links to in place of
//! libc's. They do the real call, unless this thread's [`Plan`] says that it is to fail.

use std::arch::asm;
use std::cell::Cell;
use std::sync::OnceLock;

use libc::{c_int, c_long};

/// No call here gives it for real, so a report that has it is a report of our fault.
pub const ERRNO: c_int = libc::EDOM;

#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    /// How many calls succeed first.
    pub skip: usize,
    /// Whether that kind of call then goes on failing, until [`recover`].
    pub lasts: bool,
}

/// What a thread has asked of the system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub calls: usize,
    /// Mapped, protected or written.
    pub bytes: usize,
}

/// With this variable set, the call of `pthread_atfork` that comes before `main` fails.
pub const FAIL_AT_LOAD: &str = "ICPATCH_TEST_FAIL_AT_LOAD";

/// How many allocations came before the first call of `pthread_atfork`.
pub static ALLOCATIONS_AT_LOAD: OnceLock<u64> = OnceLock::new();

thread_local! {
    static COST: Cell<Cost> = const { Cell::new(Cost { calls: 0, bytes: 0 }) };
    static PLAN: Cell<Option<Plan>> = const { Cell::new(None) };
    static FAILED: Cell<Option<&'static str>> = const { Cell::new(None) };
    static OUTAGE: Cell<Option<&'static str>> = const { Cell::new(None) };
    static MAPPED: Cell<isize> = const { Cell::new(0) };
}

pub fn arm(plan: Plan) {
    PLAN.set(Some(plan));
    FAILED.set(None);
}

/// Makes every call of one kind fail, until [`recover`].
pub fn fail(call: &'static str) {
    OUTAGE.set(Some(call));
}

pub fn recover() {
    OUTAGE.set(None);
}

/// Ends the plan, and gives the call that it failed, if it got that far.
pub fn disarm() -> Option<&'static str> {
    PLAN.set(None);
    recover();
    FAILED.take()
}

/// How many more bytes this thread has mapped than it has unmapped.
pub fn mapped_bytes() -> isize {
    MAPPED.get()
}

/// This thread's cost since the last call.
pub fn take_cost() -> Cost {
    COST.take()
}

fn is_to_fail(call: &'static str) -> bool {
    match PLAN.take() {
        Some(Plan { skip: 0, lasts }) => {
            FAILED.set(Some(call));
            OUTAGE.set(lasts.then_some(call));
            return true;
        }
        plan => PLAN.set(plan.map(|plan| Plan { skip: plan.skip - 1, ..plan })),
    }
    OUTAGE.get() == Some(call)
}

/// # Safety
/// As the system call.
unsafe fn forward(call: Option<&'static str>, number: c_long, words: [usize; 6]) -> isize {
    let mut result = -ERRNO as isize;
    // SAFETY: the caller's promise.
    unsafe {
        if !call.is_some_and(is_to_fail) {
            asm!(
                "syscall",
                inlateout("rax") number as isize => result,
                in("rdi") words[0], in("rsi") words[1], in("rdx") words[2],
                in("r10") words[3], in("r8") words[4], in("r9") words[5],
                out("rcx") _, out("r11") _,
            );
        }
        if (-4095..0).contains(&result) {
            *libc::__errno_location() = -result as c_int;
            return -1;
        }
    }
    let size = match number {
        libc::SYS_mmap | libc::SYS_mprotect => words[1],
        libc::SYS_pwrite64 => words[2],
        _ => 0,
    };
    let Cost { calls, bytes } = COST.get();
    COST.set(Cost { calls: calls + usize::from(call.is_some()), bytes: bytes + size });
    match number {
        libc::SYS_mmap if words[3] as c_int & libc::MAP_FIXED == 0 => {
            MAPPED.set(MAPPED.get() + words[1] as isize);
        }
        libc::SYS_munmap => MAPPED.set(MAPPED.get() - words[1] as isize),
        _ => {}
    }
    result
}

/// Integer arguments are all in registers, so one signature serves each of these.
macro_rules! interpose {
    ($($symbol:ident => $number:ident, $call:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> isize {
            // SAFETY: the caller meant to make this call.
            unsafe { forward($call, libc::$number, [a, b, c, d, e, f]) }
        }
    )*};
}

interpose! {
    ftruncate64 => SYS_ftruncate, Some("ftruncate");
    getrlimit => SYS_getrlimit, Some("getrlimit");
    madvise => SYS_madvise, Some("madvise");
    memfd_create => SYS_memfd_create, Some("memfd_create");
    mmap => SYS_mmap, Some("mmap");
    mmap64 => SYS_mmap, Some("mmap");
    mprotect => SYS_mprotect, Some("mprotect");
    mremap => SYS_mremap, Some("mremap");
    munmap => SYS_munmap, None;
    prctl => SYS_prctl, Some("prctl");
    pwrite64 => SYS_pwrite64, Some("pwrite");
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> isize {
    let call: Option<&str> = (number == libc::SYS_membarrier).then_some("membarrier");
    // SAFETY: the caller meant to make this call.
    unsafe { forward(call, number, [a, b, c, d, e, f]) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_atfork(prepare: usize, parent: usize, child: usize) -> c_int {
    unsafe extern "C" {
        fn __register_atfork(prepare: usize, parent: usize, child: usize, library: usize) -> c_int;
    }
    let is_at_load = ALLOCATIONS_AT_LOAD.set(test_support::allocations().count).is_ok();
    if is_to_fail("pthread_atfork") || is_at_load && std::env::var_os(FAIL_AT_LOAD).is_some() {
        return ERRNO;
    }
    // SAFETY: this is what glibc's own does.
    unsafe { __register_atfork(prepare, parent, child, 0) }
}
