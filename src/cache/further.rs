//! Doing an access with any of a data cell's cases, or else missing.
//!
//! A `KIND` is the number of a [`Kind`], so that each kind gets code of its own. Operands and the
//! answer's word go in registers, and each step ends with a tail call of the next.

use std::mem::MaybeUninit;

use super::request::Operands;
use super::{Cache, Host, Mode};
use crate::cells::DataCell;
use crate::engine::Caller;
use crate::inline::Memory;
use crate::model::{Answer, CaseKind, Guard, Kind, Record, SiteId};

/// Room for an [`Answer`] but for its word. Each step fills it before it returns.
pub(super) struct Rest(MaybeUninit<(u64, Option<CaseKind>, u8)>);

impl Rest {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub(super) fn keep(&mut self, Answer { word, callee, case, tag }: Answer) -> u64 {
        self.0.write((callee, case, tag));
        word
    }

    /// # Safety
    /// `word` is what a step returned, which was given this.
    #[inline(always)]
    pub(super) unsafe fn with(&self, word: u64) -> Answer {
        // SAFETY: the caller's promise.
        let (callee, case, tag) = unsafe { self.0.assume_init() };
        Answer { word, callee, case, tag }
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Tries the cell's packed fields, and then searches. The answer's tag is right only with `TAGS`.
    ///
    /// # Safety
    /// As `Cache::load`, for a cell of any kind. The host may free the cell, which a reference among
    /// the arguments would forbid.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn further<const KIND: usize, const TAGS: bool>(
        &self,
        cell: *const DataCell,
        receiver: u64,
        key: u64,
        value: u64,
        rest: &mut Rest,
    ) -> u64 {
        let (kind, objects) = (const { Kind::ALL[KIND] }, self.objects(Memory::Shared));
        let operands = Operands { receiver, key, value, registers: None };
        // SAFETY: the caller's promise.
        unsafe {
            if objects.layout.packs_fields(kind)
                && let Some((object, map)) = objects.subject(Guard::Map, receiver)
                && let Some(slot) = if TAGS {
                    (*cell).packed_offset(map)
                } else {
                    (*cell).offset_with_any_tag(map, objects.layout.map.width)
                }
                && let field = (Record { slot, ..Record::blank(objects.layout) })
                && let Some(answer) = self.run(objects, kind, &field, object, operands)
            {
                return rest.keep(answer);
            }
            self.search::<KIND>(cell, receiver, key, value, rest)
        }
    }

    /// # Safety
    /// As `further`.
    #[inline(never)]
    pub(super) unsafe fn search<const KIND: usize>(
        &self,
        cell: *const DataCell,
        receiver: u64,
        key: u64,
        value: u64,
        rest: &mut Rest,
    ) -> u64 {
        let (kind, objects) = (const { Kind::ALL[KIND] }, self.objects(Memory::Shared));
        // SAFETY: the caller's promise. It is not read once the host has run.
        let cell = unsafe { &*cell };
        debug_assert_eq!(cell.kind(), kind, "a cell was run as another kind");
        let (layout, guard) = (objects.layout, kind.guard());
        let operands = Operands { receiver, key, value, registers: None };
        let second = if guard == Guard::Pair { key } else { 0 };
        let wanted = kind.is_keyed().then(|| layout.classify(key));
        // SAFETY: the caller's promise. No record is read after the host is called.
        unsafe {
            if let Some((object, map)) = objects.subject(guard, receiver)
                && let Some(record) = cell.find(layout, guard, (map, wanted, second))
                && let Some(answer) = self.run(objects, kind, record, object, operands)
            {
                return rest.keep(answer);
            }
            self.cell_miss::<KIND>(cell.site(), receiver, key, value, rest)
        }
    }

    /// # Safety
    /// As `further`.
    #[cold]
    #[inline(never)]
    unsafe fn cell_miss<const KIND: usize>(
        &self,
        site: SiteId,
        receiver: u64,
        key: u64,
        value: u64,
        rest: &mut Rest,
    ) -> u64 {
        let operands = Operands { receiver, key, value, registers: None };
        // SAFETY: the caller's promise.
        let answer =
            unsafe { self.after_trying(Caller::Id(site), const { Kind::ALL[KIND] }, operands) };
        rest.keep(Self::contained(|| answer.expect("a cell was used with another cache")))
    }
}
