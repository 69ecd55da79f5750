//! Executable memory that belongs to the VM, at a chosen distance from the cache's.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use icpatch::Writer;
use libc::{MAP_FAILED, MAP_FIXED_NOREPLACE, MAP_SHARED, PROT_EXEC, PROT_NONE, PROT_READ};

use crate::Distance;

const PAGE: usize = 4096;

/// Two views of one file. The second can be written only where, and while, it is open.
#[derive(Clone)]
pub struct OwnMemory(Arc<Views>);

struct Views {
    rx: usize,
    rw: usize,
    size: usize,
    opens: AtomicUsize,
    is_open: AtomicBool,
    refuses: AtomicBool,
}

impl OwnMemory {
    /// `size` bytes of traps, at `distance` from the address `anchor`.
    pub fn new(size: usize, anchor: usize, distance: Distance) -> Self {
        let (nearest, furthest) = match distance {
            Distance::Near => (0, 3 << 29),
            Distance::Far => (5 << 30, 1 << 40),
        };
        let gaps = (nearest..furthest).step_by(size.next_multiple_of(1 << 20));
        Self::at_one_of(size, gaps.flat_map(|gap| [anchor - gap, anchor + gap]))
            .expect("a free place")
    }

    /// `size` bytes of traps, wherever the kernel puts them.
    pub fn anywhere(size: usize) -> Self {
        Self::map(size, [0], 0).expect("a free place")
    }

    /// `size` bytes of traps, from the start of the page of the first of `places` that is free.
    pub fn at_one_of(size: usize, places: impl IntoIterator<Item = usize>) -> Option<Self> {
        Self::map(size, places, MAP_FIXED_NOREPLACE)
    }

    fn map(size: usize, places: impl IntoIterator<Item = usize>, placement: i32) -> Option<Self> {
        let size = size.next_multiple_of(PAGE);
        // SAFETY: neither mapping replaces anything, and the file is as large as they are.
        let (rx, rw) = unsafe {
            let file = libc::memfd_create(c"own-code".as_ptr(), libc::MFD_CLOEXEC);
            assert!(file >= 0 && libc::ftruncate(file, size as i64) == 0);
            let map = |at: usize, protection, flags| {
                let page = at / PAGE * PAGE;
                let got = libc::mmap(page as _, size, protection, MAP_SHARED | flags, file, 0);
                (got != MAP_FAILED).then_some(got as usize)
            };
            let runnable = |at: usize| map(at, PROT_READ | PROT_EXEC, placement);
            let rx = places.into_iter().find_map(runnable);
            let views = rx.map(|rx| (rx, map(0, PROT_NONE, 0).expect("a second view")));
            libc::close(file);
            views?
        };
        let (opens, is_open, refuses) = Default::default();
        let memory = Self(Arc::new(Views { rx, rw, size, opens, is_open, refuses }));
        memory.write(rx, &vec![0xCC; size]);
        Some(memory)
    }

    pub fn address(&self) -> usize {
        self.0.rx
    }

    /// How often the cache has opened it.
    pub fn opens(&self) -> usize {
        assert!(!self.0.is_open.load(Relaxed), "a write was never closed");
        self.0.opens.load(Relaxed)
    }

    pub fn refuse_writes(&self, refuses: bool) {
        self.0.refuses.store(refuses, Relaxed);
    }

    /// Writes as the VM, or a debugger, would.
    pub fn write(&self, address: usize, bytes: &[u8]) {
        let range = address..address + bytes.len();
        let at = self.protect(&range, PROT_READ | libc::PROT_WRITE);
        // SAFETY: that range has just been made writable.
        unsafe { at.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.protect(&range, PROT_NONE);
    }

    fn protect(&self, range: &Range<usize>, protection: i32) -> *mut u8 {
        let Views { rx, rw, size, .. } = *self.0;
        assert!(rx <= range.start && range.end <= rx + size, "a write outside the VM's code");
        let (start, end) = (rw + (range.start - rx), rw + (range.end - rx));
        let page = start / PAGE * PAGE;
        // SAFETY: the pages are in the second view, which nothing else uses.
        assert_eq!(unsafe { libc::mprotect(page as _, end - page, protection) }, 0);
        start as *mut u8
    }
}

// SAFETY: the pointer is into a second view of the code, which stays executable.
unsafe impl Writer for OwnMemory {
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8> {
        if self.0.refuses.load(Relaxed) {
            return Err(io::Error::from_raw_os_error(libc::EACCES));
        }
        assert!(!self.0.is_open.swap(true, Relaxed), "opened twice");
        self.0.opens.fetch_add(1, Relaxed);
        Ok(self.protect(&range, PROT_READ | libc::PROT_WRITE))
    }

    fn close(&mut self, range: Range<usize>) {
        assert!(self.0.is_open.swap(false, Relaxed), "closed, but not open");
        self.protect(&range, PROT_NONE);
    }
}

impl Drop for Views {
    fn drop(&mut self) {
        for view in [self.rx, self.rw] {
            // SAFETY: the cache has dropped its writer, so the code is no longer attached.
            unsafe { libc::munmap(view as _, self.size) };
        }
    }
}
