//! What one site's code holds at this moment, and how that differs from the site's list.

use std::ops::{Deref, DerefMut, Range};

use crate::model::{Cases, Map, Probe, Record};
use crate::patch::Block;
use crate::stub::{CaseField, HitPath};

pub(super) struct Contents {
    /// The map that an empty slot holds.
    pub(super) none: Map,
    pub(super) slots: Slots,
    /// Which of the stencil's bodies is behind the gate, if there is one and it is open.
    pub(super) body: Option<u8>,
    pub(super) stub: Option<Box<Stub>>,
    pub(super) has_lost_stub: bool,
    /// A withdrawal was refused, so the code may hold more than is recorded here.
    pub(super) is_in_doubt: bool,
}

/// A case has at most a map, a slot and a word.
pub(super) const MOST_FIELDS: usize = 3;

/// One inline case.
#[derive(Clone, Copy)]
pub(super) struct InlineSlot {
    /// What was last written, or a blank. Withdrawing from fields changes only the map.
    pub(super) written: Record,
    /// What each field holds, unless the site has a gate.
    pub(super) bits: [u64; MOST_FIELDS],
    /// How many grace periods must still end before anything but the map or the gate may change (rule 3).
    pub(super) waits: u32,
}

/// Most sites have one slot, which then takes no allocation and no pointer to reach.
pub(super) enum Slots {
    One([InlineSlot; 1]),
    Other(Box<[InlineSlot]>),
}

impl Deref for Slots {
    type Target = [InlineSlot];

    fn deref(&self) -> &[InlineSlot] {
        match self {
            Self::One(slots) => slots,
            Self::Other(slots) => slots,
        }
    }
}

impl DerefMut for Slots {
    fn deref_mut(&mut self) -> &mut [InlineSlot] {
        match self {
            Self::One(slots) => slots,
            Self::Other(slots) => slots,
        }
    }
}

/// What serves the cases that are not inline.
pub(super) enum Server {
    Own(Block),
    Routine(Routed),
}

pub(super) struct Routed {
    pub(super) routine: Range<usize>,
    /// What the site gives it.
    pub(super) word: u64,
    /// Which route that points to, unless the site's cases are in the table.
    pub(super) route: Option<usize>,
}

pub(super) struct Stub {
    pub(super) server: Server,
    pub(super) records: Vec<Record>,
    pub(super) probe: Option<Probe>,
}

impl Contents {
    pub(super) fn new(path: &HitPath) -> Self {
        let (none, written) = (path.layout.map.none, Record::blank(&path.layout));
        let blank = |fields: &Vec<CaseField>| {
            let bits = std::array::from_fn(|at| fields.get(at).map_or(0, |field| field.initial));
            InlineSlot { written, bits, waits: 0 }
        };
        let slots = match &path.cases[..] {
            [fields] => Slots::One([blank(fields)]),
            [] if !path.bodies.is_empty() => Slots::One([blank(&Vec::new())]),
            cases => Slots::Other(cases.iter().map(blank).collect()),
        };
        Self { none, slots, body: None, stub: None, has_lost_stub: false, is_in_doubt: false }
    }

    #[inline(always)]
    pub(super) fn own_stub(&self) -> Option<&Block> {
        if let Server::Own(block) = &self.stub.as_ref()?.server { Some(block) } else { None }
    }

    #[inline(always)]
    pub(super) fn routed(&self) -> Option<&Routed> {
        if let Server::Routine(routed) = &self.stub.as_ref()?.server { Some(routed) } else { None }
    }

    #[inline]
    pub(super) fn is_inline(&self, record: &Record) -> bool {
        self.slots.iter().any(|slot| slot.written == *record)
    }

    #[inline]
    pub(super) fn hits(&self, record: &Record) -> bool {
        self.is_inline(record) || self.stub.as_ref().is_some_and(|it| it.records.contains(record))
    }

    /// Whether all of `cases` hit.
    #[inline]
    pub(super) fn holds(&self, cases: Cases<'_>) -> bool {
        match cases {
            Cases::Table(probe) => self.stub.as_ref().is_some_and(|it| it.probe == Some(probe)),
            Cases::List(_) => cases.records().all(|it| self.hits(it)),
        }
    }

    /// Whether nothing but `cases` hits.
    pub(super) fn is_within(&self, cases: Cases<'_>) -> bool {
        let inline =
            self.slots.iter().map(|slot| &slot.written).filter(|it| !it.is_blank(self.none));
        let mut held = inline.chain(self.stub.iter().flat_map(|stub| &stub.records));
        held.all(|held| cases.records().any(|it| it == held))
            && self.stub.as_ref().is_none_or(|stub| stub.probe == cases.probe())
    }
}
