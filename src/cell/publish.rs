//! Writing to cells.
//!
//! A guard and its operands are several words, so they follow the rules of a site in code. The operands
//! are written before the guard, and only the guard is cleared. While other threads run, the operands
//! change only after a grace period (rules 1 to 3).

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::hit::{can_hold, guard_word};
use super::{InlineCell, Links, Way};
use crate::case::{Guard, Kind, Layout, Op, Reason, Record};
use crate::os;
use crate::site::{Directory, Embedding, Known, Readers, Site};
use crate::sync::Ordering::{Relaxed, Release, SeqCst};

/// A case that fits a cell, as the cell's words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct InlineCase {
    way: Way,
    /// A call's callee, or a pair's second word, lies in the guard that such a site does not use.
    guards: [u64; 2],
    word: u64,
    slot: u16,
    tag: u8,
    sort: u8,
}

/// What a cell answers for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Nothing,
    Case(InlineCase),
    /// The row at this address.
    Row(u64),
}

/// What has been done to a cell.
pub(crate) enum Published {
    Unchanged,
    Emptied,
    Filled,
}

impl InlineCell {
    /// No thread is between a guard of this cell and its operands, and neither guard is open.
    #[inline(always)]
    fn fill(&self, contents: Contents) {
        match contents {
            Contents::Nothing => self.guards[0].store(0, Relaxed),
            Contents::Case(InlineCase { way, guards, word, slot, tag, sort }) => {
                self.word.store(word, Relaxed);
                self.slot.store(slot, Relaxed);
                self.tag.store(tag, Relaxed);
                self.sort.store(sort, Relaxed);
                self.guards[way.other() as usize].store(guards[way.other() as usize], Relaxed);
                self.guards[way as usize].store(guards[way as usize], Release);
            }
            Contents::Row(address) => {
                self.guards[0].store(0, Relaxed);
                self.word.store(address, Relaxed);
                self.sort.store(Self::POINTS_TO_ROW, Release);
            }
        }
    }

    #[inline(always)]
    fn close(&self, contents: Contents, readers: Readers) {
        // Other threads have to see it before an invalidation returns.
        let order = if readers == Readers::None { Relaxed } else { SeqCst };
        match contents {
            Contents::Nothing => {}
            Contents::Case(case) => self.guards[case.way as usize].store(0, order),
            Contents::Row(_) => self.sort.store(0, order),
        }
    }

    /// No thread is using it.
    pub(crate) fn make_cold(&self) {
        self.guards.iter().chain([&self.word]).for_each(|it| it.store(0, Relaxed));
        [&self.tag, &self.sort].iter().for_each(|it| it.store(0, Relaxed));
        self.slot.store(0, Relaxed);
        self.link.store(0, Relaxed);
    }
}

/// The one writer of a cache's cells. It keeps nothing for each: a cell's own words say what it holds.
pub(crate) struct Cells {
    layout: Layout,
    /// The usual op of each [`Way`] of each [`Kind`], by their numbers.
    ops: [[Option<Op>; 2]; Kind::ALL.len()],
    pub(crate) links: Links,
    /// The cells of each `CellTable` that has not been dropped, by their address. Keeping their memory
    /// alive lets them be left cold as the cache ends.
    pub(crate) tables: BTreeMap<usize, Arc<[InlineCell]>>,
    /// The address of each cell whose first run has not returned, unless it may have gone since.
    pub(crate) in_first_run: Vec<usize>,
}

impl Cells {
    pub(crate) fn new(layout: Layout) -> Self {
        let ops = std::array::from_fn(|at| {
            [Way::Field, Way::Other].map(|way| way.usual_op(&layout, Kind::ALL[at]))
        });
        Self { layout, ops, links: Links::new(), tables: BTreeMap::new(), in_first_run: Vec::new() }
    }

    /// The case as a cell's words, or why it does not fit.
    #[inline(always)]
    pub(crate) fn fit(&self, kind: Kind, record: &Record) -> Result<InlineCase, Reason> {
        let fits: bool = can_hold(&self.layout, kind, record.op) && record.second_guard().is_none();
        let (way, usual) = match self.ops[kind as usize] {
            [Some(usual), _] if fits && usual == record.op => (Way::Field, usual),
            [_, Some(usual)] if fits => (Way::Other, usual),
            _ => return Err(record.why_no_room(kind)),
        };
        let slot = record.slot.try_into().map_err(|_| Reason::OutOfRange)?;
        let guard = guard_word(&self.layout, kind, record.map);
        if guard == 0 || kind == Kind::PairCall && record.word != 0 {
            return Err(Reason::NoInlineForm);
        }
        let guards = match way {
            Way::Field => [guard, 0],
            Way::Other if kind.guard() == Guard::Pair => [record.second, guard],
            Way::Other if kind.is_call() => [record.word, guard],
            Way::Other => [0, guard],
        };
        let word = record.called().map_or(record.word, |target| target as u64);
        let sort = usual as u8 ^ record.op as u8;
        Ok(InlineCase { way, guards, word, slot, tag: record.tag, sort })
    }

    /// What a cell is to hold: the one case that fits, or else its site's row. Only a row has room for a
    /// second guard, and only the library counts hits.
    #[inline(always)]
    pub(crate) fn wanted(&self, kind: Kind, known: Known<'_>) -> Contents {
        if known.counter.is_some() {
            return Contents::Nothing;
        }
        let row = Contents::Row(known.row as u64);
        let mut wanted = if known.probe.is_some() { row } else { Contents::Nothing };
        for record in known.records() {
            wanted = match self.fit(kind, record) {
                Ok(case) if wanted == Contents::Nothing => Contents::Case(case),
                Ok(_) | Err(Reason::SecondGuard) => row,
                Err(_) => wanted,
            };
        }
        wanted
    }

    #[inline]
    fn cell_of(&self, site: &Site) -> &InlineCell {
        let Embedding::Cell(address) = site.embedding else { unreachable!("the site is code") };
        // SAFETY: whoever ran the cell promised that it stays there until its site is freed or moved.
        unsafe { &*(address as *const InlineCell) }
    }

    #[inline(always)]
    pub(crate) fn contents(&self, site: &Site) -> Contents {
        let (cell, ops) = (self.cell_of(site), &self.ops[site.kind as usize]);
        let guards = cell.guards.each_ref().map(|it| it.load(Relaxed));
        let (word, sort) = (cell.word.load(Relaxed), cell.sort.load(Relaxed));
        let (slot, tag) = (cell.slot.load(Relaxed), cell.tag.load(Relaxed));
        let is_open = |&way: &Way| guards[way as usize] != 0 && ops[way as usize].is_some();
        match [Way::Field, Way::Other].into_iter().find(is_open) {
            Some(way) => Contents::Case(InlineCase { way, guards, word, slot, tag, sort }),
            None if sort == InlineCell::POINTS_TO_ROW => Contents::Row(word),
            None => Contents::Nothing,
        }
    }

    /// Makes the cell hold `wanted` or, while a thread may be in its old operands, nothing.
    #[inline(always)]
    pub(crate) fn publish(&self, site: &Site, &wanted: &Contents, readers: Readers) -> Published {
        let (cell, held) = (self.cell_of(site), self.contents(site));
        let may_fill =
            readers == Readers::None || readers == Readers::Running && held == Contents::Nothing;
        let holds_wanted = match (held, wanted) {
            _ if held == wanted && held != Contents::Nothing => return Published::Unchanged,
            // One store puts a row in another's place (rule 7).
            (Contents::Row(_), Contents::Row(address)) => {
                cell.word.store(address, SeqCst);
                true
            }
            _ => {
                cell.close(held, readers);
                may_fill.then(|| cell.fill(wanted)).is_some()
            }
        };
        match holds_wanted && wanted != Contents::Nothing {
            true => Published::Filled,
            false if held == Contents::Nothing => Published::Unchanged,
            false => Published::Emptied,
        }
    }

    /// As the cache ends, leaves cold the cells whose memory is sure to be there still. The VM may have
    /// freed any other. Each site comes with what its cell holds, unless it waits for a grace period.
    pub(crate) fn abandon(
        &self,
        directory: &Directory,
        sites: impl Iterator<Item = (Site, Option<Contents>)>,
    ) {
        let statics = LazyCell::new(os::static_memory);
        for (site, held) in sites {
            let Embedding::Cell(address) = site.embedding else { continue };
            let table = self.tables.range(..=address).next_back();
            let index = |start: &usize| (address - start) / size_of::<InlineCell>();
            if let Some(cell) = table.and_then(|(start, cells)| cells.get(index(start))) {
                cell.make_cold();
            } else if statics.iter().any(|it| it.contains(&address)) {
                self.abandon_static(self.cell_of(&site), directory, held);
            }
        }
    }

    /// The VM may have put that memory to another use, so only words that are as we wrote them are cleared.
    fn abandon_static(&self, cell: &InlineCell, directory: &Directory, held: Option<Contents>) {
        if !cell.has_site() || self.links.site_of(cell, directory).is_none() {
            return;
        }
        cell.link.store(0, Relaxed);
        match held {
            Some(Contents::Case(case)) => {
                let guards = cell.guards.iter().zip(case.guards);
                let unchanged = guards.filter(|(guard, written)| guard.load(Relaxed) == *written);
                unchanged.for_each(|(guard, _)| guard.store(0, Relaxed));
            }
            Some(Contents::Row(at)) if cell.word.load(Relaxed) == at => cell.sort.store(0, Relaxed),
            Some(_) => {}
            // The callee or the second word of its last case may be left.
            None => cell.guards[0].store(0, Relaxed),
        }
    }
}
