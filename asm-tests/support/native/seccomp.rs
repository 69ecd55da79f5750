//! Filters that make the kernel refuse chosen system calls.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// A system call's number, and which bit each of some arguments, counted from 0, must have set.
pub type Call<'a> = (i64, &'a [(u32, i32)]);

pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// Answers `calls` with `verdict`, a `SECCOMP_RET_` value, and allows the rest.
    pub fn new(calls: &[Call], verdict: u32) -> Self {
        let step = |code: u32, k: u32, skip: usize| sock_filter {
            code: code as u16,
            jt: 0,
            jf: skip as u8,
            k,
        };
        let read = |offset: u32| step(BPF_LD | BPF_W | BPF_ABS, offset, 0);
        let mut filter: Vec<sock_filter> = Vec::new();
        for &(number, bits) in calls {
            filter.extend([
                read(0),
                step(BPF_JMP | BPF_JEQ | BPF_K, number as u32, 2 * bits.len() + 1),
            ]);
            for (done, &(argument, bit)) in bits.iter().enumerate() {
                let skip: usize = 2 * (bits.len() - done) - 1;
                filter.extend([
                    read(16 + 8 * argument),
                    step(BPF_JMP | BPF_JSET | BPF_K, bit as u32, skip),
                ]);
            }
            filter.push(step(BPF_RET | BPF_K, verdict, 0));
        }
        filter.push(step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0));
        Self(filter)
    }

    /// Restricts this thread for good. It does not allocate, so it can run between fork and exec.
    pub fn install(&self) -> io::Result<()> {
        let program =
            libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        let mode = libc::SECCOMP_MODE_FILTER as usize;
        // SAFETY: the kernel only reads the program.
        let done = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, mode, &program) == 0
        };
        if done { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
