//! The part of an access through a cell that is a call of the library.
//!
//! A hit in the VM's own code trusts its cell, as a hand-written cache does. Whatever comes here is
//! checked, and in a debug build every access is.

use std::mem::MaybeUninit;

use super::miss::Reading;
use super::request::Operands;
use super::{Cache, Host, Mode};
use crate::case::{Answer, Kind, Memory, Name};
use crate::cell::InlineCell;
use crate::site::{CellSite, Site};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Misuse {
    #[error("the cell has run in another cache, or has moved unknown to this one")]
    Foreign,
    #[error("the cell first ran as {first:?}, and now as {now:?}")]
    Kind { first: Kind, now: Kind },
    #[error("the cell first ran for the name {:#x}, and now for {:#x}; each needs a cell of its own", first.0, now.0)]
    Name { first: Name, now: Name },
}

impl<H: Host<M>, M: Mode> Cache<H, M> {
    /// Checks a `cell` that has run, and is now run as `kind` and for `name` if that is known.
    pub(crate) fn check_cell(
        &self,
        cell: &InlineCell,
        kind: Kind,
        name: Option<Name>,
    ) -> Result<(), Misuse> {
        let site = self.inner.links.site_of(cell, &self.inner.directory).ok_or(Misuse::Foreign)?;
        let first = site.name;
        match name {
            _ if site.kind != kind => Err(Misuse::Kind { first: site.kind, now: kind }),
            Some(now) if now != first && !kind.is_keyed() => Err(Misuse::Name { first, now }),
            _ => Ok(()),
        }
    }

    /// Does an access that the cell's own test could not.
    ///
    /// Operands and the answer's word go in registers, and nothing is live across either call. So these
    /// calls cost the VM's hits no register.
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
        let mut answer = MaybeUninit::uninit();
        // SAFETY: both need only the promises of `At`, and both write the answer before they return.
        unsafe {
            let word = match cell.is_cold() {
                true => self.first_run::<KIND, _>(cell, site, receiver, key, value, &mut answer),
                false => self.search::<KIND>(cell, receiver, key, value, &mut answer),
            };
            Answer { word, ..answer.assume_init() }
        }
    }

    /// Gives a cold cell its site, and runs it.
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
        answer: &mut MaybeUninit<Answer>,
    ) -> u64 {
        Self::contained(|| {
            let (kind, site @ CellSite { name, .. }) = (Kind::ALL[KIND], site().into());
            if let Some(id) = self.step(|engine| engine.add_cell(cell, kind, site)) {
                self.report_name(id, kind, name);
            }
        });
        // SAFETY: the cell has a site now.
        unsafe { self.search::<KIND>(cell, receiver, key, value, answer) }
    }

    /// Looks in the site's row, where a case that does not fit a cell hits. Otherwise it misses.
    ///
    /// # Safety
    /// See `At`. The cell is not cold. The host may free it, which a reference among the arguments would forbid.
    #[inline(never)]
    unsafe fn search<const KIND: usize>(
        &self,
        cell: *const InlineCell,
        receiver: u64,
        key: u64,
        value: u64,
        answer: &mut MaybeUninit<Answer>,
    ) -> u64 {
        let kind = const { Kind::ALL[KIND] };
        self.expect_registered_thread();
        // SAFETY: the cell is there until the host runs, and a row's case is right for what it matches.
        unsafe {
            let site = self.inner.links.site_of(&*cell, &self.inner.directory);
            let Some(site) = site.filter(|site| site.kind == kind) else {
                let misuse = self.check_cell(&*cell, kind, None).err().unwrap_or(Misuse::Foreign);
                // An access from Rust has no way to return an error.
                return Self::contained(|| panic!("{misuse}"));
            };
            let reading =
                self.read_site(Site { kind, ..site }, Operands::new([receiver, key, value]));
            let Reading { row_case, object, operands, .. } = reading;
            // A case in the row is a hit, and is neither timed nor logged. One that declines has changed
            // nothing, so the miss may run it again.
            let hit = (!row_case.is_null())
                .then(|| self.run(self.objects(Memory::Atomic), kind, row_case, object, operands));
            answer.write(hit.flatten().unwrap_or_else(|| self.handle_miss(&reading))).word
        }
    }
}
