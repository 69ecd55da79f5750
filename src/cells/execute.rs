//! The one interpreter of a case's steps, which does exactly what their machine code would.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::model::{Area, Block, Effect, Holder, Hole, Kind, Layout, Map, Record, Steps};
use crate::model::{Length, Storage, Target, Width};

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

/// # Safety
/// An aligned word of the VM's is at `base + offset`. Other threads may be using it.
#[inline]
unsafe fn word<'a>(base: u64, offset: i64) -> &'a AtomicU64 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU64::from_ptr(base.wrapping_add_signed(offset) as *mut u64) }
}

/// # Safety
/// As `word`, for an integer of `width`.
#[inline]
unsafe fn read(base: u64, offset: i32, width: Width) -> u64 {
    let at: u64 = base.wrapping_add_signed(offset.into());
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            Width::Bits32 => AtomicU32::from_ptr(at as *mut u32).load(Ordering::Acquire).into(),
            Width::Bits64 => word(at, 0).load(Ordering::Acquire),
        }
    }
}

/// # Safety
/// As `read`.
unsafe fn write(base: u64, offset: i32, width: Width, value: u64) {
    let at: u64 = base.wrapping_add_signed(offset.into());
    // SAFETY: the caller's promise.
    unsafe {
        match width {
            Width::Bits32 => {
                AtomicU32::from_ptr(at as *mut u32).store(value as u32, Ordering::Release)
            }
            Width::Bits64 => word(at, 0).store(value, Ordering::Release),
        }
    }
}

/// The receiver's address and map, if it has a map. The address of an immediate is 0.
///
/// # Safety
/// If `receiver` passes the tag test, it is an object that `layout` describes.
#[inline]
pub(crate) unsafe fn object_and_map(layout: &Layout, receiver: u64) -> Option<(u64, Map)> {
    let Some(object) = layout.tag.untag(receiver) else {
        std::hint::cold_path();
        return Some((0, layout.map_of_immediate(receiver)?));
    };
    // SAFETY: the caller's promise.
    Some((object, Map(unsafe { read(object, layout.map.offset, layout.map.width) })))
}

/// # Safety
/// `holder` is an object with this storage, which has slot `index` unless it has a length.
#[inline]
unsafe fn find_in<'a>(
    storage: &Storage,
    holder: u64,
    index: u64,
) -> Option<(&'a AtomicU64, Option<Hole>)> {
    // SAFETY: the caller's promise. Each block is read only after the checks that come before it.
    unsafe {
        let in_bounds = |block: Block, base: u64| match storage.length {
            Some(length) if length.block == block => {
                index < read(base, length.offset, length.width)
            }
            _ => true,
        };
        if !in_bounds(Block::Object, holder) {
            return None;
        }
        let mut block: u64 = read(holder, storage.first, Width::Bits64);
        if storage.nullable && block == 0 || !in_bounds(Block::FirstHop, block) {
            return None;
        }
        if let Some(second) = storage.second {
            block = read(block, second, Width::Bits64);
            if !in_bounds(Block::SecondHop, block) {
                return None;
            }
        }
        let slots: u64 = block.wrapping_add(index.wrapping_mul(storage.stride.into()));
        Some((word(slots, storage.start.into()), storage.hole))
    }
}

/// # Safety
/// `record` is right for a site of `kind`. If it needs an object, `object` is an untagged one with
/// its map.
#[inline(always)]
pub(crate) unsafe fn execute(
    layout: &Layout,
    kind: Kind,
    record: &Record,
    object: u64,
    key: u64,
    value: u64,
) -> Done {
    let (holder, area, effect) = match record.op.steps() {
        Steps::Constant => return Done::Loaded(record.word),
        Steps::Accessor => return Done::Accessor(record.word),
        Steps::Call => return Done::Call(Target::new(record.target).with_callee(record.word)),
        Steps::Continue => return Done::Loaded(0),
        Steps::Slot(Holder::Receiver, area, effect) => (object, area, effect),
        Steps::Slot(Holder::Word, area, effect) => (record.word, area, effect),
    };
    // SAFETY: the host vouches that the record's slot is in the holder.
    let found = unsafe {
        match area {
            Area::InObject => Some((word(holder, record.slot.into()), layout.in_object_hole)),
            Area::OutOfLine => {
                layout.out_of_line.as_ref().and_then(|it| find_in(it, holder, record.slot.into()))
            }
            Area::Elements => layout.elements.as_ref().and_then(|(storage, index)| {
                find_in(storage, holder, u64::try_from(index.decode(key)?).ok()?)
            }),
        }
    };
    let Some((slot, hole)) = found else {
        // SAFETY: the caller's promise.
        let appended =
            effect == Effect::Append && unsafe { append(layout, object, key, value) }.is_some();
        return if appended { Done::Stored } else { Done::Declined };
    };
    if kind.is_store() {
        let adds: bool = match effect {
            Effect::Access | Effect::Append => false,
            Effect::Add => true,
        };
        let is_hole =
            |hole: Hole| hole.reads_as.is_none() && slot.load(Ordering::Relaxed) == hole.word;
        if !adds && hole.is_some_and(is_hole) {
            return Done::Declined;
        }
        slot.store(value, Ordering::Release);
        if adds {
            // SAFETY: the caller says that this is an object.
            unsafe { write(object, layout.map.offset, layout.map.width, record.word) };
        }
        return Done::Stored;
    }
    let loaded: u64 = slot.load(Ordering::Acquire);
    match hole.filter(|hole| hole.word == loaded) {
        None if kind.is_address() => Done::Loaded(slot.as_ptr() as u64),
        None => Done::Loaded(loaded),
        Some(Hole { reads_as: Some(value), .. }) if !kind.is_address() => Done::Loaded(value),
        Some(_) => Done::Declined,
    }
}

/// Stores the element after the last, if that is what `key` asks for and there is room.
///
/// # Safety
/// `object` is an untagged object that has the layout's elements.
unsafe fn append(layout: &Layout, object: u64, key: u64, value: u64) -> Option<()> {
    let (storage, index) = layout.elements?;
    let Length { block, offset, width } = storage.length?;
    let index = u64::try_from(index.decode(key)?).ok()?;
    // SAFETY: the caller's promise. Finding the slot checks the pointers that lead to the length.
    unsafe {
        let (slot, _) = find_in(&storage.spare(), object, index)?;
        let base = storage.hops_to(block).fold(object, |base, at| read(base, at, Width::Bits64));
        (index == read(base, offset, width)).then(|| {
            slot.store(value, Ordering::Release);
            write(base, offset, width, index + 1);
        })
    }
}
