//! The one interpreter of a case's steps, which does exactly what their machine code would.

use super::Width::Bits64;
use super::memory::{Memory, POINTER};
use super::{Area, Block, Effect, Guard, Holder, Hole, Kind, Layout, Length, Map, Record, Steps};
use super::{Storage, Target};

pub(crate) enum Done {
    Loaded(u64),
    Stored,
    /// The host is to call this accessor.
    Accessor(u64),
    /// The site is to call this.
    Call(Target),
    /// A bounds, hole or null check failed, and nothing was changed.
    Declined,
}

/// A VM's objects: what they look like, and who else may be using them.
#[derive(Clone, Copy)]
pub(crate) struct Objects<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) memory: Memory,
}

/// A slot, as an address and an offset from it, which an addressing mode can then add up.
#[derive(Clone, Copy)]
struct SlotAt {
    base: u64,
    offset: i32,
    hole: Option<Hole>,
}

impl Objects<'_> {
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

    /// # Safety
    /// `record` is right for a site of `kind`. If it needs an object, `object` is an untagged one
    /// with its map.
    #[cfg_attr(optimised, inline(always))]
    pub(crate) unsafe fn execute(
        self,
        kind: Kind,
        record: &Record,
        object: u64,
        key: u64,
        value: u64,
    ) -> Done {
        let Self { layout, memory } = self;
        let (holder, area, effect) = match record.op.steps() {
            Steps::Constant => return Done::Loaded(record.word),
            Steps::Accessor => return Done::Accessor(record.word),
            Steps::Call => return Done::Call(Target::new(record.target).with_callee(record.word)),
            Steps::Continue => return Done::Loaded(0),
            Steps::Slot(Holder::Receiver, area, effect) => (object, area, effect),
            Steps::Slot(Holder::Word, area, effect) => (record.word, area, effect),
        };
        // SAFETY: the host vouches that the record's slot is in the holder.
        let slot = unsafe { self.locate(area, holder, record, key) };
        let Some(SlotAt { base, offset, hole }) = slot else {
            // SAFETY: a record that appends is for objects with elements.
            let append = || unsafe { self.append(object, key, value) }.is_some();
            return if effect == Effect::Append && append() {
                Done::Stored
            } else {
                Done::Declined
            };
        };
        // SAFETY: the slot has been found, and the caller says that `object` is one.
        unsafe {
            if kind.is_store() {
                let adds: bool = match effect {
                    Effect::Access | Effect::Append => false,
                    Effect::Add => true,
                };
                if let Some(Hole { word, reads_as: None }) = hole.filter(|_| !adds)
                    && memory.read(base, offset, Bits64) == word
                {
                    return Done::Declined;
                }
                memory.write(base, offset, Bits64, value);
                if adds {
                    memory.write(object, layout.map.offset, layout.map.width, record.word);
                }
                return Done::Stored;
            }
            let loaded: u64 = memory.read(base, offset, Bits64);
            match hole.filter(|hole| hole.word == loaded) {
                None if kind.is_address() => Done::Loaded(base.wrapping_add_signed(offset.into())),
                None => Done::Loaded(loaded),
                Some(Hole { reads_as: Some(it), .. }) if !kind.is_address() => Done::Loaded(it),
                Some(_) => Done::Declined,
            }
        }
    }

    /// # Safety
    /// `holder` is an object with this area, in which the record's slot is unless it has a length.
    #[inline(always)]
    unsafe fn locate(self, area: Area, holder: u64, record: &Record, key: u64) -> Option<SlotAt> {
        let (storage, index) = match area {
            Area::InObject => {
                let (offset, hole) = (record.slot as i32, self.layout.in_object_hole);
                return Some(SlotAt { base: holder, offset, hole });
            }
            Area::OutOfLine => (self.layout.out_of_line.as_ref()?, record.slot.into()),
            Area::Elements => {
                let (storage, index) = self.layout.elements.as_ref()?;
                (storage, u64::try_from(index.decode(key)?).ok()?)
            }
        };
        // SAFETY: the holder has this storage.
        unsafe { self.find_in(storage, holder, index) }
    }

    /// # Safety
    /// `holder` is an object with this storage, which has slot `index` unless it has a length.
    #[inline(always)]
    unsafe fn find_in(self, storage: &Storage, holder: u64, index: u64) -> Option<SlotAt> {
        // SAFETY: the layout describes the storage. Each block is read only after the checks before it.
        unsafe {
            let in_bounds = |block: Block, base: u64| match storage.length {
                Some(it) if it.block == block => {
                    index < self.memory.read(base, it.offset, it.width)
                }
                _ => true,
            };
            if !in_bounds(Block::Object, holder) {
                return None;
            }
            let mut block: u64 = self.memory.read(holder, storage.first, POINTER);
            if storage.nullable && block == 0 || !in_bounds(Block::FirstHop, block) {
                return None;
            }
            if let Some(second) = storage.second {
                block = self.memory.read(block, second, POINTER);
                if !in_bounds(Block::SecondHop, block) {
                    return None;
                }
            }
            let base: u64 = block.wrapping_add(index.wrapping_mul(storage.stride.into()));
            Some(SlotAt { base, offset: storage.start, hole: storage.hole })
        }
    }

    /// Stores the element after the last, if that is what `key` asks for and there is room.
    ///
    /// # Safety
    /// `object` is an untagged object that has the layout's elements.
    #[inline]
    unsafe fn append(self, object: u64, key: u64, value: u64) -> Option<()> {
        let (memory, (storage, index)) = (self.memory, self.layout.elements?);
        let Length { block, offset, width } = storage.length?;
        let index = u64::try_from(index.decode(key)?).ok()?;
        // SAFETY: the object has elements. Finding the slot checks the pointers to the length.
        unsafe {
            let slot = self.find_in(&storage.spare(), object, index)?;
            let base = storage.hops_to(block).fold(object, |it, at| memory.read(it, at, POINTER));
            (index == memory.read(base, offset, width)).then(|| {
                memory.write(slot.base, slot.offset, Bits64, value);
                memory.write(base, offset, width, index + 1);
            })
        }
    }
}
