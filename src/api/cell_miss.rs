//! The part of an access through a cell that is a call of the library.
//!
//! A hit in the VM's own code trusts its cell, as a hand-written cache does. Whatever comes here is
//! checked, and in a debug build every access is.

use std::mem::MaybeUninit;

use super::request::{Operands, SiteOf};
use super::{Access, Cache, Host, Mode};
use crate::case::{Answer, Kind, Name};
use crate::cell::InlineCell;
use crate::site::{CellSite, Position, Site, SiteId};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Misuse {
    #[error("the cell has run in another cache, or has moved unknown to this one")]
    Foreign,
    #[error(
        "the cell first ran as {first:?}, and now as {now:?}; each kind of access needs a cell of its own"
    )]
    Kind { first: Kind, now: Kind },
    #[error("the cell first ran for the name {:#x}, and now for {:#x}; each needs a cell of its own", first.0, now.0)]
    Name { first: Name, now: Name },
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Checks a `cell` that is about to run as `kind`, and for `name` if that is known.
    #[inline]
    pub(crate) fn check_cell(
        &self,
        cell: &InlineCell,
        kind: Kind,
        name: Option<Name>,
    ) -> Result<(), Misuse> {
        let (first_kind, first_name) = if cell.has_site() {
            let site = self.inner.links.site_of(cell, &self.inner.directory);
            let site = site
                .filter(|it| !(it.is_placeholder && cell.is_introduced()))
                .ok_or(Misuse::Foreign)?;
            (site.kind, (!site.is_placeholder && !kind.is_keyed()).then_some(site.name))
        } else {
            (self.inner.links.marked_as(cell).unwrap_or(kind), None)
        };
        match first_name.zip(name) {
            _ if first_kind != kind => Err(Misuse::Kind { first: first_kind, now: kind }),
            Some((first, now)) if first != now => Err(Misuse::Name { first, now }),
            _ => Ok(()),
        }
    }

    /// An access from Rust has no way to return an error.
    #[cold]
    pub(super) fn refuse_cell(&self, cell: &InlineCell, kind: Kind) -> ! {
        let misuse = self.check_cell(cell, kind, None).err().unwrap_or(Misuse::Foreign);
        Self::contained(|| panic!("{misuse}"))
    }

    /// Does an access that the cell's own test could not.
    ///
    /// Operands and the answer's word go in registers, and nothing is live across either call. So these
    /// calls cost the VM's hits no register.
    ///
    /// # Safety
    /// See `At`.
    #[cfg_attr(optimised, inline(always))]
    pub(super) unsafe fn run_in_library<const KIND: usize, S: Into<CellSite>>(
        &self,
        cell: &InlineCell,
        site: impl FnOnce() -> S,
        [receiver, key, value]: [u64; 3],
    ) -> Answer {
        let mut answer = MaybeUninit::uninit();
        // SAFETY: both need only the promises of `At`, and both write the answer before they return.
        unsafe {
            let word = match cell.is_introduced() {
                false => self.early_run::<KIND, _>(cell, site, receiver, key, value, &mut answer),
                true => self.search::<KIND>(cell, receiver, key, value, &mut answer),
            };
            Answer { word, ..answer.assume_init() }
        }
    }

    /// Runs a cell that has yet to be introduced.
    ///
    /// # Safety
    /// See `At`. The host may free the cell, which a reference among the arguments would forbid.
    #[cold]
    #[inline(never)]
    unsafe fn early_run<const KIND: usize, S: Into<CellSite>>(
        &self,
        cell: *const InlineCell,
        site: impl FnOnce() -> S,
        receiver: u64,
        key: u64,
        value: u64,
        answer: &mut MaybeUninit<Answer>,
    ) -> u64 {
        // SAFETY: these are the same promises, and the cell has been introduced unless it has been run.
        unsafe {
            match self.run_or_introduce(cell, Kind::ALL[KIND], site, [receiver, key, value]) {
                Some(first) => answer.write(first).word,
                None => self.search::<KIND>(cell, receiver, key, value, answer),
            }
        }
    }

    /// Much code runs only once. So if it can, a first run only marks its cell, and gives its answer. Any
    /// other run gives the cell its site, and has yet to be done.
    ///
    /// # Safety
    /// As `early_run`.
    #[inline]
    pub(crate) unsafe fn run_or_introduce<S: Into<CellSite>>(
        &self,
        cell: *const InlineCell,
        kind: Kind,
        site: impl FnOnce() -> S,
        operands: [u64; 3],
    ) -> Option<Answer> {
        // SAFETY: the cell is there until the host runs.
        let mark = || self.mark_or_introduce(unsafe { &*cell }, kind, site().into());
        let (name, position) = Self::contained(mark)?;
        // SAFETY: the cell has just been marked.
        Some(unsafe {
            self.first_run(cell, kind, position, Operands::new(operands).at(kind, name))
        })
    }

    /// Gives the name and the position back if the cell is only marked.
    #[inline(never)]
    pub(super) fn mark_or_introduce(
        &self,
        cell: &InlineCell,
        kind: Kind,
        site: CellSite,
    ) -> Option<(Name, Position)> {
        if self.check_cell(cell, kind, None).is_err() {
            self.refuse_cell(cell, kind);
        }
        let (links, name, position) = (self.inner.links, site.name, site.position);
        if !M::SHARED && self.inner.marks_cells && !cell.has_site() && !links.mark(cell, kind, name)
        {
            return Some((name, position));
        }
        let id = self.step(|engine| engine.introduce_cell(cell, kind, site))?;
        self.report_name(id, kind, name);
        None
    }

    /// Has the host do the access of a cell that has no site.
    ///
    /// # Safety
    /// The cell has just been marked, and keeps the promises of `At`.
    #[inline(never)]
    unsafe fn first_run(
        &self,
        cell: *const InlineCell,
        kind: Kind,
        position: Position,
        operands: Operands<'_>,
    ) -> Answer {
        Self::contained(|| self.step(|engine| engine.cells.in_first_run.push(cell as usize)));
        let place = |cells: &[usize]| cells.iter().rposition(|&at| at == cell as usize);
        let site = || {
            let site = self.step(|engine| {
                place(&engine.cells.in_first_run)?;
                // SAFETY: so the cell has been neither freed nor moved.
                engine.site_of(unsafe { &*cell })
            });
            site.unwrap_or(SiteId::NONE)
        };
        let site = SiteOf::FirstRun(&site);
        let answer = self.leave_to_host(&Access { site, position, kind, is_cell: true, operands });
        Self::contained(|| {
            self.step(|it| place(&it.cells.in_first_run).map(|at| it.cells.in_first_run.remove(at)))
        });
        answer
    }

    /// Looks in the site's row, where a case that does not fit a cell hits. Otherwise it misses.
    ///
    /// # Safety
    /// As `early_run`, but the cell has been introduced.
    #[inline(never)]
    unsafe fn search<const KIND: usize>(
        &self,
        cell: *const InlineCell,
        receiver: u64,
        key: u64,
        value: u64,
        answer: &mut MaybeUninit<Answer>,
    ) -> u64 {
        let (kind, operands) = (const { Kind::ALL[KIND] }, Operands::new([receiver, key, value]));
        // SAFETY: the cell is there until the host runs, and its site has just been read.
        unsafe {
            let site =
                self.site_to_run(&*cell, kind).unwrap_or_else(|| self.refuse_cell(&*cell, kind));
            answer.write(self.serve::<true>(site, operands)).word
        }
    }

    /// The site of a cell that has been introduced, unless [`check_cell`](Self::check_cell) would refuse it.
    #[inline(always)]
    pub(super) fn site_to_run(&self, cell: &InlineCell, kind: Kind) -> Option<Site> {
        self.enter_miss();
        let site = self.inner.links.site_of(cell, &self.inner.directory)?;
        // What is inlined after this may know `kind` as a constant.
        (site.kind == kind).then_some(Site { kind, ..site })
    }

    /// Does a whole access, for a caller that may not have tested the cell. `None` if `check_cell` refuses it.
    ///
    /// # Safety
    /// As `search`, but the cell may have another kind or name.
    #[cfg(feature = "capi")]
    #[cfg_attr(optimised, inline(always))]
    pub(crate) unsafe fn check_and_run(
        &self,
        cell: *const InlineCell,
        kind: Kind,
        name: Name,
        operands: [u64; 3],
    ) -> Option<Answer> {
        // SAFETY: as in `search`, and the cell is of this kind.
        unsafe {
            let site =
                self.site_to_run(&*cell, kind).filter(|it| kind.is_keyed() || it.name == name)?;
            // The cell's one case is in no row.
            match self.try_cell::<{ Kind::ANY }, false, true>(
                &*cell,
                kind,
                crate::cell::Likely::Field,
                operands,
            ) {
                None => Some(self.serve::<true>(site, Operands::new(operands))),
                hit => hit,
            }
        }
    }
}
