//! The heap's side of an inline cache.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering;

use super::object::{DICTIONARY_MAP, Object};
use super::{Heap, Value};
use crate::sync::AtomicU64;
use crate::{Access, Action, Cache, Case, Host, Key, Lookup, Map, Mode, Name, Slot};

/// What an address site gives for a missing property. It is not to be written.
static NULL: u64 = Value::NULL.to_bits();

thread_local! {
    /// Where a write to a missing property goes, since objects are sealed.
    static DISCARDED: Cell<u64> = const { Cell::new(NULL) };
}

/// Whoever runs a site promises that its cache's layout describes this heap, as [`Heap::LAYOUT`]
/// does, and that its receiver, and any value that it stores, is a [`Value`] of this heap. The key of
/// a keyed site is the word of a name from [`Heap::intern`].
// SAFETY: that promise covers the layout. A map other than the dictionaries' stands for one list of
// keys for as long as the heap lives, and no object moves or changes its map, so a case never goes
// stale.
unsafe impl<M: Mode> Host<M> for &Heap {
    fn lookup(&self, lookup: &Lookup) -> Case {
        // SAFETY: only a site makes a `Lookup`, and whoever ran it vouched for the receiver.
        let receiver: Value = unsafe { Value::from_bits(lookup.receiver()) };
        let (Some(shape), Key::Name(name)) =
            (receiver.object().and_then(Object::shape), lookup.key())
        else {
            return Case::uncacheable("not a property");
        };
        if shape.map == DICTIONARY_MAP {
            return Case::uncacheable("dictionary");
        }
        match shape.index_of(name) {
            Some(index) => Case::field(slot(index)),
            None if lookup.kind().writes() => Case::uncacheable("sealed"),
            None if lookup.kind().is_address() => Case::new(Action::Absent(address(&NULL))),
            None => Case::new(Action::Absent(NULL)),
        }
    }

    fn perform(&self, _: &Cache<Self, M>, access: &Access<'_>) -> u64 {
        // SAFETY: only a site makes an `Access`, and whoever ran it vouched for the receiver.
        let receiver: Value = unsafe { Value::from_bits(access.receiver()) };
        let field: Option<&AtomicU64> =
            receiver.object().and_then(|object| object.field(Name(access.key_word())));
        match (field, access.value()) {
            (None, None) if access.kind().writes() => DISCARDED.with(address),
            _ if access.kind().is_address() => field.map_or(address(&NULL), address),
            (Some(field), Some(value)) => field.swap(value, Ordering::AcqRel),
            (Some(field), None) => field.load(Ordering::Acquire),
            (None, _) => NULL,
        }
    }

    fn name(&self, Name(word): Name) -> String {
        match self.tables().texts.get(word as usize) {
            Some(text) => String::from_utf8_lossy(text).into_owned(),
            None => format!("{word:#x}"),
        }
    }

    fn describe_map(&self, Map(map): Map) -> Option<String> {
        Some(self.tables().by_map.get(&map)?.describe())
    }
}

/// Where the property at `index` of a map is kept.
fn slot(index: usize) -> Slot {
    match index.checked_sub(Heap::IN_OBJECT_FIELDS) {
        None => Slot::InObject(i64::from(Heap::FIELDS_OFFSET) + 8 * index as i64),
        Some(beyond) => Slot::OutOfLine(beyond as u32),
    }
}

fn address<T>(word: &T) -> u64 {
    ptr::from_ref(word).expose_provenance() as u64
}
