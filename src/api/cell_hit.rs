//! The part of an access through a cell that is inlined into the VM.
//!
//! A `KIND` is the number of a [`Kind`], so that each kind gets code of its own.

use std::hint::cold_path;

use super::request::Operands;
use super::{Cache, Host, Missed, Mode};
use crate::case::{Answer, Copies, Guard, Kind, Memory, Objects, Op, Record};
use crate::cell::{InlineCell, Likely, Subject, can_hold};
use crate::site::CellSite;

/// An [`InlineCell`] that is about to be run, from [`Cache::at`].
///
/// Each method tests the cell's case, or its row's, in the caller's own code, and calls the library if
/// that fails. Give the host a [`FIXED_LAYOUT`](Host::FIXED_LAYOUT), and that test is the one that you
/// would write by hand.
///
/// # Safety
///
/// Every method needs these promises:
///
/// - The cell is cold, or has run only in this cache, as this [`Kind`] and for this name. A debug
///   build panics if it has not, though it may miss a change of name before the cell has run twice. A
///   release build notices less, since a hit trusts its cell.
/// - From now until [`free_cells`](Cache::free_cells), [`cells_moved`](Cache::cells_moved) or the
///   end of the cache, the cell stays where it is and only the cache changes it. No `&mut` to it is
///   in use while the cache is called. A [`CellTable`](crate::CellTable) of this cache's sees to that.
/// - The site's name and the operands are words that the host can act on.
/// - The closure that gives the site does not collect, pass a safepoint, or move or free the cell.
/// - In shared mode, this thread is registered and has not stepped out, and the VM's own writes to
///   objects are atomic. In exclusive mode, no other thread writes to the receiver or to a holder
///   meanwhile.
#[must_use = "it does nothing until one of its methods runs the cell"]
pub struct At<'a, H: Host<M>, M: Mode, F> {
    cache: &'a Cache<H, M>,
    cell: &'a InlineCell,
    site: F,
}

/// An [`InlineCell`] that is about to be tried, from [`Cache::try_at`].
///
/// It has the methods of [`At`], and needs the same promises. Of the host's methods, they call neither
/// `lookup`, `perform`, `resolve` nor `call`. If no case does the access they give [`Missed`], and if the case is an
/// [accessor](crate::CaseKind::Accessor) they give its word.
#[must_use = "it does nothing until one of its methods tries the cell"]
pub struct TryAt<'a, H: Host<M>, M: Mode, F>(At<'a, H, M, F>);

macro_rules! runs {
    ($($(#[$doc:meta])* $name:ident($($operand:ident),*) = $kind:ident, $likely:ident, $operands:expr;)*) => {
        runs!(At, Answer: $($(#[$doc])* $name($($operand),*) = $kind, $likely, $operands;)*);
        runs!(TryAt, Result<Answer, Missed>: $($(#[$doc])* $name($($operand),*) = $kind, $likely, $operands;)*);
    };
    ($at:ident, $result:ty: $($(#[$doc:meta])* $name:ident($($operand:ident),*) = $kind:ident, $likely:ident, $operands:expr;)*) => {
        impl<H: Host<M>, M: Mode, F: FnOnce() -> S, S: Into<CellSite>> $at<'_, H, M, F> {$(
            $(#[$doc])*
            ///
            /// # Safety
            /// See [`At`].
            #[inline(always)]
            pub unsafe fn $name(self, $($operand: u64),*) -> $result {
                // SAFETY: `run` needs only the promises of `At`, as this does.
                unsafe { self.run::<{ Kind::$kind as usize }>(Likely::$likely, $operands) }
            }
        )*}
    };
}

runs! {
    /// `receiver.x`, which is likely to be a field.
    load(receiver) = Load, Field, [receiver, 0, 0];
    /// The same [`Kind`] as [`load`](Self::load), where a method or another constant is likely.
    load_method(receiver) = Load, Other, [receiver, 0, 0];
    /// The same again, where a prototype's field is likely.
    load_inherited(receiver) = Load, Inherited, [receiver, 0, 0];
    /// `receiver.x = value`, where the receiver is likely to have `x`.
    store(receiver, value) = Store, Field, [receiver, 0, value];
    /// The same [`Kind`] as [`store`](Self::store), where it is likely to add `x`.
    store_new(receiver, value) = Store, Other, [receiver, 0, value];
    /// `receiver[key]`
    keyed_load(receiver, key) = KeyedLoad, Field, [receiver, key, 0];
    /// `receiver[key] = value`
    keyed_store(receiver, key, value) = KeyedStore, Other, [receiver, key, value];
    /// `&receiver.x`. A constant's word, and what the host returns, are given as they are.
    address(receiver) = Address, Field, [receiver, 0, 0];
    /// The same [`Kind`] as [`address`](Self::address), where a prototype's field is likely.
    inherited_address(receiver) = Address, Inherited, [receiver, 0, 0];
    /// `&receiver.x`, for the VM to write to, and then run its own write barrier. It has a store's cases. One
    /// that adds `x` changes the map and gives the new slot, which holds whatever it held: write it before
    /// anything can collect or read it.
    write_address(receiver) = WriteAddress, Field, [receiver, 0, 0];
    /// The same [`Kind`] as [`write_address`](Self::write_address), where it is likely to add `x`.
    write_address_new(receiver) = WriteAddress, Other, [receiver, 0, 0];
    /// `&receiver[key]`, as [`write_address`](Self::write_address). It can append.
    keyed_write_address(receiver, key) = KeyedWriteAddress, Other, [receiver, key, 0];
    /// `&receiver[key]`, as [`address`](Self::address).
    keyed_address(receiver, key) = KeyedAddress, Field, [receiver, key, 0];
    /// Finds the [target](Answer::target) of `receiver.f(...)`. The VM calls it, so its address
    /// can be any word but 0, such as that of a method's bytecode.
    call(receiver) = Call, Other, [receiver, 0, 0];
    /// A constant that is chosen by any word of the VM's.
    word_load(word) = WordLoad, Other, [word, 0, 0];
    /// A [target](Self::call) that is chosen by any word of the VM's, such as a closure's code.
    word_call(word) = WordCall, Other, [word, 0, 0];
    /// A constant that is chosen by two words.
    pair_load(first, second) = PairLoad, Other, [first, second, 0];
    /// A [target](Self::call) that is chosen by two words, such as the types of two operands.
    pair_call(first, second) = PairCall, Other, [first, second, 0];
    /// `x`: a constant or, for a variable, an [inherited](crate::Action::Inherited) field.
    global() = Global, Other, [0; 3];
    /// `&x`, as [`global`](Self::global) and [`address`](Self::address).
    global_address() = GlobalAddress, Field, [0; 3];
    /// The same, for a store to a global, which goes through that address.
    global_write_address() = GlobalWriteAddress, Field, [0; 3];
    /// The [target](Self::call) of `f(...)` or `super.f(...)`.
    global_call() = GlobalCall, Other, [0; 3];
}

impl<'a, H: Host<M>, M: Mode, F: FnOnce() -> S, S: Into<CellSite>> At<'a, H, M, F> {
    /// # Safety
    /// See `At`.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn run<const KIND: usize>(self, likely: Likely, operands: [u64; 3]) -> Answer {
        let kind = const { Kind::ALL[KIND] };
        let At { cache, cell, site } = self.checked(kind);
        // SAFETY: this has the promises of `At`, which are what both of these need.
        unsafe {
            if let Some(answer) = cache.try_cell::<KIND, true, true>(cell, kind, likely, operands) {
                return answer;
            }
            cold_path();
            cache.run_in_library::<KIND, _>(cell, site, operands)
        }
    }

    /// In a debug build, panics if the cell has run in another way.
    #[inline(always)]
    fn checked(self, _kind: Kind) -> At<'a, H, M, impl FnOnce() -> CellSite> {
        let Self { cache, cell, site } = self;
        #[cfg(debug_assertions)]
        let site = {
            let site: CellSite = site().into();
            cache.check_cell(cell, _kind, Some(site.name)).unwrap_or_else(|it| panic!("{it}"));
            move || site
        };
        At { cache, cell, site: move || Into::<CellSite>::into(site()) }
    }
}

impl<H: Host<M>, M: Mode, F: FnOnce() -> S, S: Into<CellSite>> TryAt<'_, H, M, F> {
    /// # Safety
    /// See `At`.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn run<const KIND: usize>(
        self,
        likely: Likely,
        operands: [u64; 3],
    ) -> Result<Answer, Missed> {
        let kind = const { Kind::ALL[KIND] };
        let At { cache, cell, site } = self.0.checked(kind);
        // SAFETY: this has the promises of `At`, which are what both of these need.
        unsafe {
            if let Some(answer) = cache.try_cell::<KIND, true, false>(cell, kind, likely, operands)
            {
                return Ok(answer);
            }
            cold_path();
            let [receiver, key, value] = operands;
            cache.try_in_library::<KIND>(cell, kind, site, receiver, key, value)
        }
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Starts an access through `cell`. `site` says what it stands for: a [`Name`](crate::Name), or a
    /// [`CellSite`] with its place in the program. It is called until the cell has run twice. A
    /// debug build calls it at every run, to check that the name stays the same.
    ///
    /// ```
    /// # use icpatch::*;
    /// # unsafe fn get<H: Host>(cache: &Cache<H>, cells: &[InlineCell], names: &[Name], pc: usize, receiver: u64) -> u64 {
    /// unsafe { cache.at(&cells[pc], || names[pc]).load(receiver) }.value()
    /// # }
    /// ```
    #[inline(always)]
    pub fn at<'a, F: FnOnce() -> S, S: Into<CellSite>>(
        &'a self,
        cell: &'a InlineCell,
        site: F,
    ) -> At<'a, H, M, F> {
        At { cache: self, cell, site }
    }

    /// As [`at`](Self::at), for a VM that has its own slow path, and [offers](Missed::offer) the cases that
    /// it finds there.
    #[inline(always)]
    pub fn try_at<'a, F: FnOnce() -> S, S: Into<CellSite>>(
        &'a self,
        cell: &'a InlineCell,
        site: F,
    ) -> TryAt<'a, H, M, F> {
        TryAt(self.at(cell, site))
    }

    /// Does the access by the cell's case or, if `IN_ROW`, by its row's. `CALLS` is as for [`run`](Self::run). If
    /// the host has a fixed layout, `KIND` is the number of `kind`.
    ///
    /// # Safety
    /// See `At`.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn try_cell<const KIND: usize, const IN_ROW: bool, const CALLS: bool>(
        &self,
        cell: &InlineCell,
        kind: Kind,
        likely: Likely,
        operands: [u64; 3],
    ) -> Option<Answer> {
        let operands = Operands::new(operands);
        let objects = self.objects_of_cells();
        // SAFETY: the cell is cold or of this kind, and a case is right for as long as its guard matches.
        unsafe {
            let (object, map) = objects.subject(kind.guard(), operands.receiver)?;
            let second = (kind.guard() == Guard::Pair).then_some(operands.key);
            let subject = Subject { objects, kind, object, map, second };
            subject.find::<IN_ROW, _>(
                cell,
                likely,
                #[cfg_attr(optimised, inline(always))]
                move |(number, record), expected| {
                    let op = if const { H::FIXED_LAYOUT.is_none() } {
                        // A copy for each op would be long, and no faster.
                        *Op::ALL
                            .get(usize::from(number))
                            .filter(|&&op| can_hold(objects.layout, kind, op))?
                    } else if let Some(op) = expected
                        && op as u8 == number
                    {
                        op
                    } else {
                        cold_path();
                        return Op::choose(
                            number,
                            Matched::<H, M, KIND, CALLS> { cache: self, record, object, operands },
                        );
                    };
                    self.run::<CALLS>(objects, kind, &Record { op, ..record }, object, operands)
                },
            )
        }
    }

    #[inline(always)]
    fn objects_of_cells(&self) -> Objects<'_> {
        self.objects(if M::SHARED { Memory::Atomic } else { Memory::Private })
    }
}

/// A case that is right for the `object` of an access, but for its op.
struct Matched<'a, H: Host<M>, M: Mode, const KIND: usize, const CALLS: bool> {
    cache: &'a Cache<H, M>,
    record: Record,
    object: u64,
    operands: Operands<'a>,
}

impl<H: Host<M>, M: Mode, const KIND: usize, const CALLS: bool> Copies
    for Matched<'_, H, M, KIND, CALLS>
{
    type Output = Answer;
    const POSSIBLE: u32 = {
        let (mut ops, mut number) = (0, 0);
        while let (Some(layout), true) = (&H::FIXED_LAYOUT, number < Op::ALL.len()) {
            ops |= (can_hold(layout, Kind::ALL[KIND], Op::ALL[number]) as u32) << number;
            number += 1;
        }
        ops
    };

    #[cfg_attr(optimised, inline(always))]
    fn run<const OP: usize>(self) -> Option<Answer> {
        let Self { cache, record, object, operands } = self;
        let (kind, record) = (Kind::ALL[KIND], Record { op: const { Op::ALL[OP] }, ..record });
        // SAFETY: `try_cell` has found the case, and this is its op.
        unsafe { cache.run::<CALLS>(cache.objects_of_cells(), kind, &record, object, operands) }
    }
}
