//! The two levels of a table, in which readers look for a record.
//!
//! Each case has one place in each level. A place points to an immutable record (rule 7), or to
//! [`Record::NONE`]. A new case that finds both its places taken moves an occupant to that one's other
//! place, as in cuckoo hashing, so little is lost until the table is about half full. A reader that
//! comes by during such a move only misses.

use super::Level;
use crate::case::{Record, Selector};
use crate::slab::CaseIndex;
use crate::sync::{AtomicPtr, Ordering};

const MOST_MOVES: usize = 32;

/// Whoever keeps the cases that a table points to.
pub(crate) trait Records {
    /// The record of a case, at the address where it stays.
    fn record(&self, case: CaseIndex) -> &Record;
}

pub(super) struct Levels {
    /// A `Vec`, which unlike a `Box` lets code keep pointers into it while it is moved.
    places: Vec<AtomicPtr<Record>>,
    /// Whose record each place points to.
    cases: Vec<Option<CaseIndex>>,
    pub(super) bits: u8,
}

fn pointer(record: &Record) -> *mut Record {
    std::ptr::from_ref(record).cast_mut()
}

impl Levels {
    pub(super) fn new(bits: u8) -> Self {
        let places = (0..2 << bits).map(|_| AtomicPtr::new(pointer(&Record::NONE))).collect();
        Self { places, cases: vec![None; 2 << bits], bits }
    }

    pub(super) fn address(&self) -> usize {
        self.places.as_ptr() as usize
    }

    fn places_of(&self, case: &Selector) -> [usize; 2] {
        [0, 1].map(|level| Level::place(level, self.bits, case))
    }

    pub(super) fn cases(&self) -> impl Iterator<Item = CaseIndex> {
        self.cases.iter().copied().flatten()
    }

    pub(super) fn find(&self, of: &Selector, records: &impl Records) -> Option<CaseIndex> {
        let mut candidates = self.places_of(of).into_iter().filter_map(|at| self.cases[at]);
        candidates.find(|&case| records.record(case).matches(of))
    }

    /// Adds a case whose map and key are not here yet. Gives the case that has lost its place.
    pub(super) fn insert(
        &mut self,
        mut case: CaseIndex,
        records: &impl Records,
    ) -> Option<CaseIndex> {
        for moves in 0..MOST_MOVES {
            let places = self.places_of(&records.record(case).selector());
            let free = places.into_iter().find(|&at| self.cases[at].is_none());
            let at = free.unwrap_or(places[moves % 2]);
            self.places[at].store(pointer(records.record(case)), Ordering::Release);
            case = self.cases[at].replace(case)?;
        }
        Some(case)
    }

    pub(super) fn remove(&mut self, case: CaseIndex, record: &Record) {
        for at in self.places_of(&record.selector()) {
            if self.cases[at].take_if(|it| *it == case).is_some() {
                // Sequentially consistent: other threads see it before the invalidation returns.
                self.places[at].store(pointer(&Record::NONE), Ordering::SeqCst);
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.places) + size_of_val(&*self.cases)
    }

    /// Checks that readers find each case, and nothing else.
    pub(super) fn verify(&self, records: &impl Records) {
        for (place, &case) in self.places.iter().zip(&self.cases) {
            let found = place.load(Ordering::Relaxed);
            let is_right = match case.map(|case| records.record(case)) {
                Some(it) => found == pointer(it) && self.find(&it.selector(), records) == case,
                // SAFETY: a place points to a live record.
                None => (unsafe { *found }) == Record::NONE,
            };
            assert!(is_right, "a place is stale");
        }
    }
}
