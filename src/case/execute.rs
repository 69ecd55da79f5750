//! The one interpreter of a case's steps, which does exactly what their machine code would.

use super::memory::{Memory, POINTER};
use super::{Area, Block, Effect, Format, Guard, GuardSort, Holder, Kind, Layout, Length, Map};
use super::{Record, SecondGuard, Steps, Storage, Target, Width};

pub(crate) enum Done {
    Loaded(u64),
    Stored,
    /// The host is to call this accessor.
    Accessor(u64),
    /// The site is to call this.
    Call(Target),
}

/// A VM's objects: what they look like, and who else may be using them.
#[derive(Clone, Copy)]
pub(crate) struct Objects<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) memory: Memory,
}

/// A slot, as an address and an offset from it, which an addressing mode can then add up.
#[derive(Clone, Copy)]
struct SlotAt<'a> {
    base: u64,
    offset: i32,
    format: &'a Format,
    /// If the slot is spare: the block with the length that is to grow, that length, and its new value.
    growth: Option<(u64, Length, u64)>,
}

impl<'a> Objects<'a> {
    /// The receiver's address, and what a case for it is filed under: its map, if it has one; the
    /// word itself; or with no guard the map that nothing has. The address of a non-object is 0.
    ///
    /// # Safety
    /// If the guard is a map and `receiver` passes the tag test, the layout describes it.
    #[cfg_attr(optimised, inline(always))]
    pub(crate) unsafe fn subject(self, guard: Guard, receiver: u64) -> Option<(u64, Map)> {
        let Self { layout, memory } = self;
        match guard {
            Guard::Map => {}
            Guard::Word | Guard::Pair => return Some((0, Map(receiver))),
            Guard::None => return Some((0, layout.map.none)),
        }
        let Some(object) = layout.tag.untag(receiver) else {
            std::hint::cold_path();
            return Some((0, layout.map_of_immediate(receiver)?));
        };
        // SAFETY: the receiver has passed the tag test, so it has a map word.
        Some((object, Map(unsafe { memory.read(object, layout.map.offset, layout.map.width) })))
    }

    /// Whether the record's second guard holds, if it has one.
    ///
    /// # Safety
    /// `record` is right for the map of `object`, which is untagged, or 0 for any other receiver.
    #[inline(always)]
    pub(crate) unsafe fn admits(self, record: &Record, object: u64) -> bool {
        let Some(SecondGuard { sort, words }) = record.second_guard() else { return true };
        std::hint::cold_path();
        let base = if sort.has(GuardSort::IN_RECEIVER) { object } else { 0 };
        // SAFETY: the host vouches that the guard's word is there.
        let word = unsafe { self.memory.read(base.wrapping_add(words.at), 0, sort.width()) };
        word & words.mask == words.value
    }

    /// `None` if a bounds, hole or null check fails, or the value does not fit. Nothing has then changed.
    ///
    /// # Safety
    /// `record` is right for a site of `kind`, and any second guard holds. If it needs an object, `object` is
    /// an untagged one with its map.
    #[cfg_attr(optimised, inline(always))]
    pub(crate) unsafe fn execute(
        self,
        kind: Kind,
        record: &Record,
        object: u64,
        key: u64,
        value: u64,
    ) -> Option<Done> {
        let Self { layout, memory } = self;
        let call = |callee| Done::Call(Target::new(record.target).with_callee(callee));
        let (holder, area, effect) = match record.op.steps() {
            Steps::Constant => return Some(Done::Loaded(record.word)),
            Steps::Accessor | Steps::DirectAccessor => return Some(Done::Accessor(record.word)),
            Steps::Call => return Some(call(record.word)),
            Steps::Continue => return Some(Done::Loaded(0)),
            Steps::Slot(Holder::Receiver, area, effect) => (object, area, effect),
            Steps::Slot(Holder::Word, area, effect) => (record.word, area, effect),
        };
        // SAFETY: the host vouches that the record's slot is in the holder, and the caller that `object` is one.
        unsafe {
            let SlotAt { base, offset, format, growth } =
                self.locate((area, effect), holder, record, key)?;
            let read = || memory.read(base, offset, format.width());
            if !kind.is_store() && !kind.is_address() {
                let bits: u64 = read();
                let loaded = match format.hole.filter(|hole| hole.word == bits) {
                    Some(hole) => hole.reads_as?,
                    None => format.decode(bits),
                };
                return Some(if kind.is_call() { call(loaded) } else { Done::Loaded(loaded) });
            }
            let is_new = effect == Effect::Add || growth.is_some();
            let hole = format.hole.filter(|it| !(is_new || kind.writes() && it.reads_as.is_some()));
            if hole.is_some_and(|hole| read() == hole.word) {
                return None;
            } else if kind.is_store() {
                let bits = format.narrow.map_or(Some(value), |it| it.encode(value))?;
                memory.write(base, offset, format.width(), bits);
            }
            if let Some((block, length, count)) = growth {
                memory.write(block, length.offset, length.width, count);
            }
            if effect == Effect::Add {
                memory.write(object, layout.map.offset, layout.map.width, record.word);
            }
            let address = base.wrapping_add_signed(offset.into());
            Some(if kind.is_store() { Done::Stored } else { Done::Loaded(address) })
        }
    }

    /// # Safety
    /// `holder` is an object with this area, in which the record's slot is unless that has a length.
    #[inline(always)]
    unsafe fn locate(
        self,
        (area, effect): (Area, Effect),
        holder: u64,
        record: &Record,
        key: u64,
    ) -> Option<SlotAt<'a>> {
        let (storage, index) = match area {
            Area::InObject | Area::Narrow => {
                let (offset, format) = (record.slot as i32, self.layout.format(area));
                return Some(SlotAt { base: holder, offset, format, growth: None });
            }
            Area::OutOfLine => (self.layout.out_of_line.as_ref()?, record.slot.into()),
            Area::Elements => {
                let (storage, index) = self.layout.elements.as_ref()?;
                (storage, u64::try_from(index.decode(key)?).ok()?)
            }
        };
        // SAFETY: the layout describes the holder's storage. Each block is read only after the checks before it.
        unsafe {
            let is_checked = !storage.is_proven || effect.grows();
            let bound = if is_checked { storage.length } else { None };
            let (blocks, growth) = match self.follow(storage, holder, (index, bound), is_checked) {
                Some(blocks) => (blocks, None),
                None if !effect.grows() => return None,
                None => {
                    let (length, capacity) = (storage.length?, storage.capacity?);
                    let blocks = self.follow(storage, holder, (index, Some(capacity)), true)?;
                    let block = blocks[length.block as usize];
                    let is_next = index == self.memory.read(block, length.offset, length.width);
                    (blocks, Some(is_next.then_some((block, length, index + 1))?))
                }
            };
            let base: u64 = blocks[2].wrapping_add(index.wrapping_mul(storage.stride.into()));
            Some(SlotAt { base, offset: storage.start, format: &storage.format, growth })
        }
    }

    /// Gives the address of each [`Block`], unless `index` is not under the `bound`. With one hop, the last
    /// two are the same.
    ///
    /// # Safety
    /// `holder` is an object with this storage, whose first pointer is null only if it `may_be_null`.
    #[inline(always)]
    unsafe fn follow(
        self,
        storage: &Storage,
        holder: u64,
        limit: (u64, Option<Length>),
        may_be_null: bool,
    ) -> Option<[u64; 3]> {
        let pointers = Format { narrow: storage.pointers, hole: None };
        let width = if storage.pointers.is_some() { Width::Bits32 } else { POINTER };
        // SAFETY: each block is read only after the checks before it.
        unsafe {
            let holder = self.checked(Block::Object, holder, limit)?;
            let bits = self.memory.read(holder, storage.first, width);
            if may_be_null && storage.nullable && bits == 0 {
                return None;
            }
            let first = self.checked(Block::FirstHop, pointers.decode(bits), limit)?;
            let Some(second) = storage.second else { return Some([holder, first, first]) };
            let last = pointers.decode(self.memory.read(first, second, width));
            Some([holder, first, self.checked(Block::SecondHop, last, limit)?])
        }
    }

    /// Gives `base`, unless its block has the bound and the index is not under that. As a closure, this would not be
    /// inlined into a large interpreter.
    ///
    /// # Safety
    /// `base` is the address of that block.
    #[inline(always)]
    unsafe fn checked(
        self,
        block: Block,
        base: u64,
        (index, bound): (u64, Option<Length>),
    ) -> Option<u64> {
        let Some(bound) = bound.filter(|it| it.block == block) else { return Some(base) };
        // SAFETY: the layout says that the bound is there.
        (index < unsafe { self.memory.read(base, bound.offset, bound.width) }).then_some(base)
    }
}
