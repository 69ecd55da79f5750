//! Writes to private pages, which have no second view.
//!
//! A batch first makes all of its pages writable, which changes no code and may fail, and only then
//! stores. So a refusal leaves every byte as it was.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::cpu::Serialiser;
use super::extents::Extents;
use super::write::{NEAR, Undo, Write, runs};
use crate::case::Reason;
use crate::os::{self, Backing, Mapping, Protection};

/// The most code that one memfd holds. A file's memory is freed only when none of it is mapped.
const FILE_SIZE: usize = 1 << 20;

/// After an error the code is as it was, unless the OS took execution away for good.
///
/// # Safety
/// The writes lie in private, readable pages of the region of `extents`, which the caller owns and
/// no other thread is running.
#[inline(never)]
pub(super) unsafe fn write(extents: &Extents, writes: &[Write<'_>]) -> Result<(), Reason> {
    let writes: Vec<_> = writes.iter().filter(|write| !write.range().is_empty()).copied().collect();
    if writes.is_empty() {
        return Ok(());
    }
    let pages = writes.iter().map(|write| os::pages(&write.range()));
    // Pages that were given back must not become executable.
    let runs = runs(pages, |gap| gap.len() < NEAR && extents.are_committed(&gap));
    // SAFETY: the pages are the caller's, hold only code, and this thread is not running them.
    let protect = |pages, protection| unsafe { os::protect(pages, protection) };
    let make_writable = || runs.iter().try_for_each(|run| protect(run, Protection::READ_WRITE));
    let make_executable = || {
        let outcomes = runs.iter().map(|run| protect(run, Protection::READ_EXECUTE));
        outcomes.fold(Ok(()), Result::and)
    };

    // Under PR_SET_MDWE, or a seccomp filter that came late, the pages would become writable and
    // never executable again. Asking for what they already have finds the filter out.
    let writable = if os::refuses_exec_gain() {
        Err(None)
    } else {
        let allowed = protect(&runs[0], Protection::READ_EXECUTE);
        allowed.and_then(|()| make_writable()).map_err(Some)
    };
    if let Err(refusal) = writable {
        // SAFETY: the caller's promise.
        return unsafe { write_to_copies(extents, &writes) }.map_err(|failure| {
            // Some of the pages may have become writable before the refusal.
            _ = make_executable();
            refusal.unwrap_or(match failure {
                // Nobody expects `protect` to need a memfd, so say why it does.
                Reason::Refused { call: "memfd_create", errno } => {
                    Reason::Refused { call: "under PR_SET_MDWE, memfd_create", errno }
                }
                failure => failure,
            })
        });
    }

    // SAFETY: the runs hold every write, and each store below follows making its run writable.
    unsafe {
        let store = |write: Write<'_>| write.apply(write.range().start, write.range().start as _);
        let undo = Undo::new(&writes);
        writes.iter().copied().for_each(store);
        let copy_each =
            || runs.iter().try_for_each(|run| remap(extents, &extents.parts.around(run)).map(drop));
        make_executable()
            .or_else(|refusal| copy_each().map_err(|_| refusal))
            .or_else(|_| make_executable())
            // A later write may make these pages executable, so this one must leave no trace.
            .inspect_err(|_| {
                if make_writable().is_ok() {
                    undo.writes().for_each(store);
                    _ = make_executable();
                }
            })
    }
}

/// A new executable mapping is allowed where `mprotect` is not. Each stays a mapping of its own, so
/// it is of whole extents.
///
/// # Safety
/// As [`write`].
unsafe fn write_to_copies(extents: &Extents, writes: &[Write<'_>]) -> Result<(), Reason> {
    let runs = runs(writes.iter().map(|write| extents.parts.around(&write.range())), |_| false);
    // SAFETY: the caller's promise, and an extent is readable as a whole.
    let views = runs.iter().map(|run| unsafe { remap(extents, run) });
    let views: Vec<Mapping> = views.collect::<Result<_, _>>()?;
    for write in writes {
        let run = write.run_among(&runs);
        // SAFETY: that view is of the whole run.
        unsafe { write.apply(runs[run].start, views[run].as_mut_ptr()) };
    }
    Serialiser::detect().run();
    Ok(())
}

/// Maps an executable copy of `pages` over them, and gives a writable view of it. The copy is
/// mapped privately, and so shows the view's stores only because nothing has written to it yet.
///
/// # Safety
/// The pages are readable and the caller's, and nothing is writing to them.
unsafe fn remap(extents: &Extents, pages: &Range<usize>) -> Result<Mapping, Reason> {
    extents.has_copies.store(true, Ordering::Relaxed);
    let view = os::map_private(pages.len())?;
    for offset in (0..pages.len()).step_by(FILE_SIZE) {
        let size = FILE_SIZE.min(pages.len() - offset);
        let part = |start: usize| start + offset..start + offset + size;
        let file = os::memfd(size)?;
        // SAFETY: the view is ours, the pages are the caller's, and the file holds what they did.
        unsafe {
            os::write_at(&file, std::slice::from_raw_parts((pages.start + offset) as _, size), 0)?;
            os::map_over(&part(view.as_ptr() as usize), Backing::Writable(&file))?;
            os::map_over(&part(pages.start), Backing::Private(&file))?;
        }
    }
    Ok(view)
}
