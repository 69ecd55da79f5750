//! Running the cells that lie in the VM's own tables.

use std::hint::cold_path;

use super::further::Rest;
use super::request::Operands;
use super::{Cache, Host, Mode};
use crate::cells::{Lent, Objects};
use crate::error::Error;
use crate::inline::{InlineCell, Memory, Way};
use crate::model::{Answer, CellIndex, CellSite, Guard, Kind, Map, Record, SiteId};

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
///   build panics if it has not. A release build notices less, since a hit trusts its cell.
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

macro_rules! runs {
    ($($(#[$doc:meta])* $name:ident($($operand:ident),*) = $kind:ident, $way:ident, $operands:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// # Safety
        /// See [`At`].
        #[inline(always)]
        pub unsafe fn $name(self, $($operand: u64),*) -> Answer {
            // SAFETY: the caller's promise.
            unsafe { self.run::<{ Kind::$kind as usize }>(Way::$way, $operands) }
        }
    )*};
}

impl<H: Host<M>, M: Mode, F: FnOnce() -> S, S: Into<CellSite>> At<'_, H, M, F> {
    runs! {
        /// `receiver.x`, which is likely to be a field.
        load(receiver) = Load, Field, [receiver, 0, 0];
        /// The same [`Kind`] as [`load`](Self::load), where a method or another constant is likely.
        load_method(receiver) = Load, Other, [receiver, 0, 0];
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
        /// The [target](Self::call) of `f(...)` or `super.f(...)`.
        global_call() = GlobalCall, Other, [0; 3];
    }

    /// Tries the `likely` guard, in the cell and in its row; then the other; then the library.
    ///
    /// # Safety
    /// See `At`.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn run<const KIND: usize>(self, likely: Way, operands: [u64; 3]) -> Answer {
        let Self { cache, cell, site } = self;
        #[cfg(debug_assertions)]
        let site = {
            let site: CellSite = site().into();
            if cell.link().is_some() {
                // SAFETY: the result is not used.
                let checked = unsafe { cache.check_cell(cell, Kind::ALL[KIND], Some(site.name)) };
                checked.unwrap_or_else(|misuse| misuse.panic());
            }
            move || site
        };
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(wanted) = cache.wanted::<KIND>(operands) {
                macro_rules! test {
                    ($cell:expr, $way:expr) => {
                        if let Some(answer) = wanted.hit($cell, $way) {
                            return answer;
                        }
                        cold_path();
                    };
                }
                test!(cell, likely);
                let mut cell = cell;
                if let Some(in_row) = wanted.in_row(cell, false) {
                    cell = in_row;
                    test!(cell, likely);
                }
                test!(cell, likely.other());
            }
            cold_path();
            cache.run_in_library::<KIND, _>(cell, site, operands)
        }
    }
}

/// One access, and what a cell would have to hold for it.
struct Wanted<'a, H: Host<M>, M: Mode, const KIND: usize> {
    cache: &'a Cache<H, M>,
    objects: Objects<'a>,
    object: u64,
    guard: (Map, u64),
    operands: Operands<'a>,
}

impl<H: Host<M>, M: Mode, const KIND: usize> Wanted<'_, H, M, KIND> {
    const KIND: Kind = Kind::ALL[KIND];

    /// Does the access, if `way` of `cell` has its case.
    ///
    /// # Safety
    /// `cell` keeps the promises of `At`, or is in the row of one that does.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn hit(&self, cell: &InlineCell, way: Way) -> Option<Answer> {
        let Self { cache, objects, object, guard, operands } = *self;
        // SAFETY: the caller's promise. A case is right for as long as its guard matches.
        unsafe {
            cell.hit(
                (objects.layout, objects.memory),
                (Self::KIND, way),
                guard,
                #[inline(always)]
                |record: &Record| cache.run(objects, Self::KIND, record, object, operands),
            )
        }
    }

    /// # Safety
    /// As `InlineCell::in_row`.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn in_row<'a>(&self, cell: &InlineCell, beside: bool) -> Option<&'a InlineCell> {
        let view = (self.objects.layout, self.objects.memory);
        // SAFETY: the caller's promise.
        unsafe { cell.in_row(view, Self::KIND, self.guard, beside) }
    }
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Starts an access through `cell`. `site` says what it stands for: a [`Name`](crate::Name), or a
    /// [`CellSite`] with its place in the program. It is called at the cell's first run. A debug build
    /// calls it at every run, to check that the name is the same.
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

    /// The site of `cell`, for invalidation and feedback, if it has run in this cache.
    pub fn site_of(&self, cell: &InlineCell) -> Option<SiteId> {
        self.step(|engine| engine.site_of(cell))
    }

    /// Frees the sites of those of `cells` that have run, and leaves them all cold, so that their
    /// memory can be freed or used again. If one of them is not this cache's, or has moved unknown
    /// to it, the error is [`Error::Gone`] and nothing is freed.
    ///
    /// # Safety
    /// No access through them is under way on any thread, but for one that is inside
    /// [`Host::perform`], [`Host::call`] or [`Host::resolve`], which never returns to its cell.
    pub unsafe fn free_cells(&self, cells: &[InlineCell]) -> Result<(), Error> {
        self.step(|engine| engine.free_cells(cells))
    }

    /// Says that `cells` have been copied here, as by a moving collector or a `Vec` that grew. The
    /// cache forgets where they were. [`Error::Gone`] means that one of them has been freed, and
    /// is left cold; the others are followed all the same.
    ///
    /// # Safety
    /// Each is a copy of a cold cell or of one of this cache's, and keeps the promises of [`At`] from
    /// now on. It is its original's only copy. If that has been freed, no cell has had its first run
    /// since, for it may have taken over the site's number.
    ///
    /// Neither a copy nor its original has run since it was made, and the original never runs
    /// again. In shared mode, no other thread was calling the cache while it was made. If the
    /// originals are gone already, no thread has called the cache since they went, or dropped a
    /// [`Stopped`](crate::Stopped), and this one call has all the copies.
    pub unsafe fn cells_moved(&self, cells: &[InlineCell]) -> Result<(), Error> {
        let warm = cells.iter().filter(|cell| cell.link().is_some());
        // SAFETY: the caller's promise.
        let copies = warm.map(|cell| unsafe { Lent::new(cell) });
        self.step(|engine| copies.map(|copy| engine.follow_cell(copy)).fold(Ok(()), Result::and))
    }

    /// `None` if the receiver has no map.
    ///
    /// # Safety
    /// See `At`.
    #[cfg_attr(optimised, inline(always))]
    unsafe fn wanted<const KIND: usize>(
        &self,
        [receiver, key, value]: [u64; 3],
    ) -> Option<Wanted<'_, H, M, KIND>> {
        let objects = self.objects(if M::SHARED { Memory::Shared } else { Memory::Private });
        let guard = const { Kind::ALL[KIND].guard() };
        // SAFETY: the caller's promise.
        let (object, map) = unsafe { objects.subject(guard, receiver) }?;
        let guard = (map, if guard == Guard::Pair { key } else { 0 });
        let operands = Operands { receiver, key, value, registers: None };
        Some(Wanted { cache: self, objects, object, guard, operands })
    }

    /// Does the access with any of the site's cases, or else misses.
    ///
    /// # Safety
    /// See `At`.
    #[cfg_attr(optimised, inline(always))]
    pub(crate) unsafe fn run_in_library<const KIND: usize, S: Into<CellSite>>(
        &self,
        cell: &InlineCell,
        site: impl FnOnce() -> S,
        [receiver, key, value]: [u64; 3],
    ) -> Answer {
        // Nothing is live across either call, so they cost a hit no register.
        let mut rest = Rest::new();
        // SAFETY: the caller's promise.
        unsafe {
            let word = match cell.link() {
                None => self.first_run::<KIND, _>(cell, site, receiver, key, value, &mut rest),
                Some(_) => self.beyond::<KIND>(cell, receiver, key, value, &mut rest),
            };
            rest.with(word)
        }
    }

    /// Gives a cold cell its site, unless another thread has just done so, and runs it.
    ///
    /// # Safety
    /// See `At`.
    #[cold]
    #[inline(never)]
    unsafe fn first_run<const KIND: usize, S: Into<CellSite>>(
        &self,
        cell: &InlineCell,
        site: impl FnOnce() -> S,
        receiver: u64,
        key: u64,
        value: u64,
        rest: &mut Rest,
    ) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            let link = Self::contained(|| self.enrol(cell, Kind::ALL[KIND], site().into()));
            self.search::<KIND>(self.inner.cells.get(link), receiver, key, value, rest)
        }
    }

    /// # Safety
    /// See `At`.
    unsafe fn enrol(&self, cell: &InlineCell, kind: Kind, site: CellSite) -> CellIndex {
        // SAFETY: the caller's promise.
        let (name, lent) = (site.name, unsafe { Lent::new(cell) });
        let (link, added) = self.step(|engine| match self.inner.cells.number_of(cell) {
            Some(link) => (link, None),
            None => {
                // Four billion sites would take half a terabyte, and running out of memory aborts.
                let added = engine.add_cell(kind, site, Some(lent)).expect("a number for a site");
                (added.0, Some(added.1))
            }
        });
        added.inspect(|&site| self.report_name(site, kind, name));
        link
    }

    /// Tries the cell beside the one in its row, and then the data cell.
    ///
    /// # Safety
    /// `cell` has run, and keeps the promises of `At`.
    #[inline(never)]
    unsafe fn beyond<const KIND: usize>(
        &self,
        cell: &InlineCell,
        receiver: u64,
        key: u64,
        value: u64,
        rest: &mut Rest,
    ) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(wanted) = self.wanted::<KIND>([receiver, key, value])
                && let Some(cell) = wanted.in_row(cell, true)
                && let Some(answer) =
                    wanted.hit(cell, Way::Field).or_else(|| wanted.hit(cell, Way::Other))
            {
                return rest.keep(answer);
            }
            let checked = self.check_cell(cell, const { Kind::ALL[KIND] }, None);
            let data = checked.unwrap_or_else(|misuse| Self::contained(|| misuse.panic()));
            self.further::<KIND, true>(data, receiver, key, value, rest)
        }
    }
}
