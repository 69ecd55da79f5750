//! An inline cell that threads share, and that moves while they are stopped.

use std::slice::from_ref;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use icpatch::{Cache, CaseKind, CellSite, InlineCell, Kind, Mode, Name};

use super::{Heap, Vm};
use crate::{COLD, Entry, VACATED, bytes_of, set_bytes};

#[derive(Debug)]
pub struct Inline {
    name: u64,
    /// It moves back and forth between these.
    homes: [InlineCell; 2],
    moves: AtomicUsize,
}

impl Inline {
    pub(super) fn new(name: u64) -> Self {
        Self { name, homes: Default::default(), moves: AtomicUsize::new(0) }
    }

    pub fn cell(&self) -> &InlineCell {
        &self.homes[self.moves.load(SeqCst) % 2]
    }

    /// Gives what a site in code would, so it calls a call's target.
    ///
    /// # Safety
    /// As `At`.
    pub(super) unsafe fn run<M: Mode>(
        &self,
        cache: &Cache<Vm, M>,
        (kind, entry): (Kind, Entry),
        operands: [u64; 3],
    ) -> u64 {
        let site = || CellSite::from(Name(self.name));
        // SAFETY: the caller's promise.
        let answer = unsafe { entry.run(cache, (self.cell(), kind), &site, operands) };
        let tag = match answer.case() {
            Some(CaseKind::Constant) => Heap::tag_of(answer.value()),
            Some(CaseKind::Call) => Heap::tag_of(answer.target().callee()),
            _ => 0,
        };
        assert!(answer.tag() == tag, "wrong value of the tag in {answer:x?}");
        if kind.is_call() { cache.host().methods.enter(answer.target()) } else { answer.value() }
    }

    /// Copies the cell, and gives what finishes the move. The cache may change the original first.
    ///
    /// # Safety
    /// Until then, no other thread is in the cell but for its host's part.
    pub unsafe fn start_move<M: Mode>(&self, cache: &Cache<Vm, M>) -> impl FnOnce() {
        let old = self.cell();
        self.moves.fetch_add(1, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { set_bytes(self.cell(), bytes_of(old)) };
        // SAFETY: likewise. Threads find the copy from now on.
        move || unsafe {
            cache.cells_moved(from_ref(self.cell())).unwrap();
            set_bytes(old, VACATED);
        }
    }

    /// # Safety
    /// As `Cache::free_cells`.
    pub unsafe fn make_cold<M: Mode>(&self, cache: &Cache<Vm, M>) {
        // SAFETY: the caller's promise.
        unsafe { cache.free_cells(from_ref(self.cell())) }.unwrap();
        assert_eq!(bytes_of(self.cell()), COLD);
    }
}
