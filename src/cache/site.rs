//! What the core remembers of each site and function.

use std::ops::Range;
use std::sync::Arc;

use super::cell::CellOwner;
use super::dependents::Chain;
use super::policy::Progress;
use crate::model::{Key, Kind, Map, Name, Position, Record, SiteId, Source};
use crate::patch::{Block, LiveFields, Writer};
use crate::stub::{MAX_INLINE_CASES, Reach};

/// All that a site which never ran costs, besides its code.
#[derive(Debug)]
pub(super) struct Site {
    pub(super) name: Name,
    pub(super) warm: Option<Box<Warm>>,
    pub(super) position: Position,
    pub(super) function: u32,
    /// Where its bytes start in the function.
    pub(super) offset: u32,
    /// Its number in the function, and so which entry is its own.
    pub(super) number: u32,
    pub(super) generation: u32,
    pub(super) template: u16,
    pub(super) progress: Progress,
    pub(super) kind: Kind,
    pub(super) life: Life,
    pub(super) is_cell: bool,
    pub(super) own_slow_path: bool,
    /// A collector has cleared `name`, whose word may since have become another's.
    pub(super) name_is_dead: bool,
    /// Whether this slot is on the core's list of warm sites. It outlives the site.
    pub(super) listed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Attached,
    /// It caches nothing, but its code may still run.
    Disabled,
    Freed,
}

/// The cases of a site that has learnt, and what its code holds of them.
#[derive(Debug)]
pub(super) struct Warm {
    pub(super) cases: Vec<Held>,
    pub(super) inline: [InlineSlot; MAX_INLINE_CASES],
    pub(super) stub: Option<Block>,
    /// The stub holds something that is no longer true, and has to be withdrawn.
    pub(super) stub_is_stale: bool,
    /// The stub was withdrawn. That is not the site's fault, so it may build one whatever the
    /// policy.
    pub(super) may_rebuild: bool,
}

/// A case on a site's list.
#[derive(Debug)]
pub(super) struct Held {
    pub(super) record: Record,
    pub(super) chain: Chain,
    pub(super) inline: Option<u8>,
    pub(super) in_stub: bool,
}

/// What one inline case's fields hold at this moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct InlineSlot {
    pub(super) map: Option<Map>,
    pub(super) slot_bits: u32,
    /// How many grace periods must still end before `slot_bits` may change (rule 3).
    pub(super) waits: u32,
}

impl Site {
    /// Whether `name` is a reference into the VM's heap.
    pub(super) fn holds_name(&self) -> bool {
        !self.kind.is_keyed() && !self.name_is_dead
    }

    #[inline]
    pub(super) fn cases(&self) -> &[Held] {
        self.warm.as_ref().map_or(&[], |warm| &warm.cases)
    }

    #[inline]
    pub(super) fn case(&self, map: Map, key: Key) -> Option<&Held> {
        self.cases().iter().find(|held| held.record.matches(map, key))
    }

    #[inline]
    pub(super) fn warm(&mut self) -> &mut Warm {
        self.warm.get_or_insert_with(|| {
            let (cases, inline) = (Vec::with_capacity(1), Default::default());
            Box::new(Warm { cases, inline, stub: None, stub_is_stale: false, may_rebuild: false })
        })
    }
}

impl Warm {
    /// The map that inline slot `slot` ought to hold.
    #[inline]
    pub(super) fn map_for(&self, slot: usize) -> Option<Map> {
        self.cases.iter().find(|held| held.inline == Some(slot as u8)).map(|held| held.record.map)
    }

    /// Whether the code holds something that the list does not.
    #[inline(always)]
    pub(super) fn needs_withdrawal(&self) -> bool {
        let is_stale =
            |(at, slot): (usize, &InlineSlot)| slot.map.is_some() && slot.map != self.map_for(at);
        self.stub_is_stale || self.inline.iter().enumerate().any(is_stale)
    }
}

impl Held {
    pub(super) fn is_published(&self) -> bool {
        self.inline.is_some() || self.in_stub
    }
}

/// A function, or a data cell.
pub(super) struct Unit {
    /// Matches the VM's handle, and no other in the process.
    pub(super) serial: u64,
    pub(super) source: Source,
    pub(super) range: Range<usize>,
    /// The address of the first site's entry.
    pub(super) entries: usize,
    pub(super) reach: Reach,
    pub(super) sites: Arc<[SiteId]>,
    pub(super) fields: LiveFields,
    pub(super) home: Home,
}

pub(super) enum Home {
    Ours(Block),
    /// The VM's own memory.
    Theirs(Box<dyn Writer>),
    Cell(CellOwner),
    Freed,
}

impl Unit {
    pub(super) fn heap_bytes(&self) -> usize {
        let cell: usize = if let Home::Cell(cell) = &self.home { cell.heap_bytes() } else { 0 };
        size_of_val(&*self.sites) + cell
    }
}
