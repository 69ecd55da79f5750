//! Ways for a child process to give up what a locked-down host would deny it.

use std::io;

use libc::{c_int, c_long};

use crate::child::is_child;
use crate::seccomp::{Call, Filter};

/// Makes this thread's system call `number` fail with `errno`.
pub fn deny(number: c_long, errno: c_int) {
    refuse((number, &[]), errno);
}

/// The same, but only when one of `bits` is set in the call's `argument`, counted from 0.
pub fn deny_flag(number: c_long, argument: u32, bits: u32, errno: c_int) {
    refuse((number, &[(argument, bits as i32)]), errno);
}

/// No new executable mapping, of any kind.
pub fn deny_execution() {
    for call in [libc::SYS_mmap, libc::SYS_mprotect] {
        deny_flag(call, 2, libc::PROT_EXEC as u32, libc::EACCES);
    }
}

fn refuse(call: Call, errno: c_int) {
    let filter = Filter::new(&[call], libc::SECCOMP_RET_ERRNO | errno as u32);
    filter.install().expect("NOT TESTED: this test needs seccomp filters");
}

/// No page that is not executable may become so.
pub fn mdwe() {
    let flags = libc::PR_MDWE_REFUSE_EXEC_GAIN as usize;
    // SAFETY: this request touches no memory.
    let done: bool = unsafe { libc::prctl(libc::PR_SET_MDWE, flags, 0usize, 0usize, 0usize) } == 0;
    assert!(done, "PR_SET_MDWE needs Linux 6.3: {}", io::Error::last_os_error());
}

pub fn limit(resource: libc::__rlimit_resource_t, value: u64) {
    assert!(is_child(), "the limit is for the whole process");
    // SAFETY: the kernel only reads the limit.
    let result =
        unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: value, rlim_max: value }) };
    assert_eq!(result, 0, "setrlimit: {}", io::Error::last_os_error());
}

/// Leaves `spare` bytes of address space beyond what is in use.
pub fn limit_addresses(spare: u64) {
    let sizes: String = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = sizes.split(' ').next().unwrap().parse().unwrap();
    limit(libc::RLIMIT_AS, pages * 4096 + spare);
}
