//! Cases and answers, in C's terms.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use super::argument::{StartsWithSize, slice_field, variant};
use super::layout::{needs, width};
use super::status::{Failure, Outcome, icpatch_status};
use crate::case::{Action, Answer, Case, CaseKind, Map, Slot, Target};
use crate::case::{GuardSort, GuardWords, SecondGuard};
use crate::engine::CachedCase;

/// How to do an access for one map.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum icpatch_action {
    /// There is no case: leave it to `perform` or `resolve`.
    ICPATCH_UNCACHED,
    /// Load or store the receiver's own field at `slot`.
    ICPATCH_FIELD,
    /// Load the field at `slot` of the object `word`, which is tagged as a receiver is.
    ICPATCH_INHERITED,
    /// Load `word`: a method, say.
    ICPATCH_CONSTANT,
    /// The property does not exist: load `word`.
    ICPATCH_ABSENT,
    /// Hand `word` to the host's `call`: a getter at a load, a setter at a store.
    ICPATCH_ACCESSOR,
    /// Add a property: store the field at `slot`, and give the receiver the map `word`.
    ICPATCH_TRANSITION,
    /// Load or store a dense element. One case serves every index.
    ICPATCH_ELEMENT,
    /// Store an element, or append one if there is room. An answer calls this `ICPATCH_ELEMENT`.
    ICPATCH_APPEND,
    /// Call the address `word`, with `callee`. For a cell, the address is any word but 0.
    ICPATCH_TARGET,
    /// What an armed invalidation point does. Only feedback gives it.
    ICPATCH_CONTINUE,
}
use icpatch_action::*;

/// One more word that a case tests at each hit: `(word & mask) == value`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_second_guard {
    /// The size of the word: 4 or 8, or 0 if there is no such guard.
    bytes: u32,
    /// Where the word is in the untagged receiver, unless it is at `address`.
    offset: i32,
    /// A collector is not shown this, so before that word moves or is freed, invalidate the case.
    address: *const c_void,
    /// By default, all bits.
    mask: u64,
    value: u64,
}

impl icpatch_second_guard {
    const NONE: Self = Self { bytes: 0, offset: 0, address: std::ptr::null(), mask: 0, value: 0 };

    fn convert(self) -> Outcome<Option<SecondGuard>> {
        let Self { bytes, offset, address, mask, value } = self;
        let is_set: bool = offset != 0 || !address.is_null() || mask | value != 0;
        let guard = match address as usize {
            _ if bytes == 0 => return needs(is_set, "second_guard", false, "bytes").map(|()| None),
            0 => SecondGuard::in_receiver(offset, width(bytes, "bytes")?, value),
            _ if offset != 0 => return Err(Failure::bad("an `offset` excludes an `address`")),
            address => SecondGuard::at(address, width(bytes, "bytes")?, value),
        };
        Ok(Some(if mask == 0 { guard } else { guard.masked(mask) }))
    }

    fn of(SecondGuard { sort, words: GuardWords { at, mask, value } }: SecondGuard) -> Self {
        let (offset, address) =
            if sort.has(GuardSort::IN_RECEIVER) { (at as i32, 0) } else { (0, at) };
        Self { bytes: sort.width().bytes().into(), offset, address: address as _, mask, value }
    }
}

/// An action, and the facts that it rests on. It must be right for every object with the receiver's
/// map, until that map or one of `validity` is invalidated.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_case {
    size: usize,
    action: MaybeUninit<icpatch_action>,
    /// A byte of the VM's, which a cell's answer gives back. With 0, fields are found fastest.
    tag: u8,
    /// Whether `slot` is an index in the layout's `out_of_line`.
    out_of_line: bool,
    /// Whether the receiver's map supersedes `old_map`, so that this case takes the place of its.
    replaces: bool,
    /// An offset in the untagged object, which is a multiple of the field's size; or an index.
    slot: i64,
    word: u64,
    /// A word that goes with a target, such as the method's object. A collector sees it.
    callee: u64,
    old_map: u64,
    /// Words of the VM's choosing, each of which stands for a fact, such as "this class's methods
    /// are unchanged". A hit never reads them, and a collector does not see them.
    validity: *const u64,
    validity_count: usize,
    /// Why there is no case, for logs: UTF-8 that lasts as long as the cache.
    reason: *const c_char,
    /// For `icpatch_offer`: the case does not depend on its site, so megamorphic sites may share it.
    for_any_site: bool,
    /// Whether `slot` is the offset of a 32-bit field, which the layout's `narrow` describes.
    narrow: bool,
    /// If it is not 0, the case ends by calling this address. With a field, at a call site, the callee is what
    /// the field holds. With an accessor, at a form that `calls_accessors`, that is called directly; anywhere
    /// else, and at a miss, it still goes to the host's `call`.
    calling: usize,
    /// If it fails the site misses, and the case that the host then gives takes this one's place.
    second_guard: icpatch_second_guard,
}

// SAFETY: it starts with its size, and is otherwise numbers and pointers.
unsafe impl StartsWithSize for icpatch_case {}

pub(super) const NO_CASE: &str = "the host gave no case";

/// What an access gives.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_answer {
    /// What was loaded, its address, or the address to call. After a store it means nothing.
    value: u64,
    /// The word that goes with the address to call.
    callee: u64,
    /// If it is not `ICPATCH_OK`, there was no access, and the rest is zero.
    status: icpatch_status,
    /// The `icpatch_action` of the case that answered.
    action: u8,
    /// That case's tag.
    tag: u8,
}

impl From<Answer> for icpatch_answer {
    #[inline(always)]
    fn from(Answer { word, callee, case, tag }: Answer) -> Self {
        let action = match case {
            None => ICPATCH_UNCACHED,
            Some(CaseKind::Field) => ICPATCH_FIELD,
            Some(CaseKind::Inherited) => ICPATCH_INHERITED,
            Some(CaseKind::Constant) => ICPATCH_CONSTANT,
            Some(CaseKind::Absent) => ICPATCH_ABSENT,
            Some(CaseKind::Accessor) => ICPATCH_ACCESSOR,
            Some(CaseKind::Transition) => ICPATCH_TRANSITION,
            Some(CaseKind::Element) => ICPATCH_ELEMENT,
            Some(CaseKind::Call) => ICPATCH_TARGET,
        };
        let status = icpatch_status::ICPATCH_OK;
        Self { value: word, callee, status, action: action as u8, tag: tag as u8 }
    }
}

impl From<Failure> for icpatch_answer {
    #[cold]
    fn from(failure: Failure) -> Self {
        Self { status: failure.report(), ..Answer::of(0).into() }
    }
}

impl icpatch_case {
    pub(super) unsafe fn convert(&self) -> Outcome<Case> {
        Ok(Case {
            // SAFETY: C's promise.
            action: unsafe { self.action() }?,
            tag: self.tag,
            is_for_any_site: self.for_any_site,
            target: (self.calling != 0).then_some(self.calling),
            second_guard: self.second_guard.convert()?,
            replaces: self.replaces.then_some(Map(self.old_map)),
            // SAFETY: C's promise, and a `Validity` is a transparent word.
            validity: unsafe {
                slice_field(self.validity.cast(), self.validity_count, "validity")
            }?
            .to_vec(),
        })
    }

    unsafe fn action(&self) -> Outcome<Action> {
        let bad = |what: &str| Failure::bad(format_args!("the case's {what}"));
        let slot = match (self.out_of_line, self.narrow) {
            (true, true) => return Err(bad("`narrow` excludes `out_of_line`")),
            (true, _) => {
                Slot::OutOfLine(self.slot.try_into().map_err(|_| bad("`slot` is no index"))?)
            }
            (_, true) => Slot::Narrow(self.slot),
            _ => Slot::InObject(self.slot),
        };
        let word = self.word;
        // SAFETY: that is the last, and the struct came from C.
        Ok(match unsafe { variant(self.action, ICPATCH_CONTINUE, "action") }? {
            ICPATCH_UNCACHED if self.reason.is_null() => Action::Uncacheable(NO_CASE),
            ICPATCH_UNCACHED => {
                // SAFETY: C's promise. No reason outlives its cache, since C's sinks keep only text.
                let reason = unsafe { CStr::from_ptr(self.reason) };
                Action::Uncacheable(reason.to_str().map_err(|_| bad("`reason` is not UTF-8"))?)
            }
            ICPATCH_FIELD => Action::Field(slot),
            ICPATCH_INHERITED => Action::Inherited { holder: word, slot },
            ICPATCH_CONSTANT => Action::Constant(word),
            ICPATCH_ABSENT => Action::Absent(word),
            ICPATCH_ACCESSOR => Action::Accessor(word),
            ICPATCH_TRANSITION => Action::Transition { slot, map: Map(word) },
            ICPATCH_ELEMENT => Action::Element,
            ICPATCH_APPEND => Action::Append,
            ICPATCH_TARGET => {
                let address = word.try_into().map_err(|_| bad("`word` is no address"))?;
                Action::Call(Target::new(address).with_callee(self.callee))
            }
            ICPATCH_CONTINUE => Action::Continue,
        })
    }

    /// The result points into `case`, for its validity words.
    pub(super) fn of(case @ CachedCase { validity, second_guard, .. }: &CachedCase) -> Self {
        let (action, word, callee) = match case.action {
            Action::Uncacheable(_) => (ICPATCH_UNCACHED, 0, 0),
            Action::Field(_) => (ICPATCH_FIELD, 0, 0),
            Action::Inherited { holder, .. } => (ICPATCH_INHERITED, holder, 0),
            Action::Constant(word) => (ICPATCH_CONSTANT, word, 0),
            Action::Absent(word) => (ICPATCH_ABSENT, word, 0),
            Action::Accessor(word) => (ICPATCH_ACCESSOR, word, 0),
            Action::Transition { map, .. } => (ICPATCH_TRANSITION, map.0, 0),
            Action::Element => (ICPATCH_ELEMENT, 0, 0),
            Action::Append => (ICPATCH_APPEND, 0, 0),
            Action::Call(target) => (ICPATCH_TARGET, target.address() as u64, target.callee()),
            Action::Continue => (ICPATCH_CONTINUE, 0, 0),
        };
        let (out_of_line, slot) = match case.action.slot() {
            Some(Slot::OutOfLine(index)) => (true, index.into()),
            Some(Slot::InObject(offset) | Slot::Narrow(offset)) => (false, offset),
            None => (false, 0),
        };
        Self {
            size: size_of::<Self>(),
            action: MaybeUninit::new(action),
            tag: case.tag,
            out_of_line,
            replaces: false,
            slot,
            word,
            callee,
            old_map: 0,
            validity: validity.first().map_or(std::ptr::null(), |_| validity.as_ptr().cast()),
            validity_count: validity.len(),
            reason: std::ptr::null(),
            for_any_site: false,
            narrow: matches!(case.action.slot(), Some(Slot::Narrow(_))),
            calling: case.target.unwrap_or(0),
            second_guard: second_guard.map_or(icpatch_second_guard::NONE, icpatch_second_guard::of),
        }
    }
}
