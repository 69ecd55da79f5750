//! Errors, as a code and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;

use crate::case::Reason;
use crate::error::Error;

/// What became of a call. After any but `ICPATCH_OK`, `icpatch_error` says why.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub enum icpatch_status {
    ICPATCH_OK,
    /// An argument is null, out of range, or at odds with another. Nothing was done.
    ICPATCH_BAD_ARGUMENT,
    /// The strategy or the tool cannot work here, or there is no executable memory.
    ICPATCH_UNAVAILABLE,
    /// The site, cell or function has been freed, or is another cache's.
    ICPATCH_GONE,
    /// Something was invalidated or collected since the ticket was taken.
    ICPATCH_STALE,
    /// The system, a limit or the site's policy said no.
    ICPATCH_REFUSED,
    /// Stale cases are still in machine code. Do not run it until a later invalidation succeeds.
    ICPATCH_STILL_CACHED,
    /// A log could not be opened, or has lost events.
    ICPATCH_LOG_FAILED,
}
use icpatch_status::*;

pub(super) struct Failure(icpatch_status, String);

pub(super) type Outcome<T = ()> = Result<T, Failure>;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

impl Failure {
    #[cold]
    pub(super) fn new(status: icpatch_status, message: impl Display) -> Self {
        Self(status, message.to_string())
    }

    #[cold]
    pub(super) fn bad(message: impl Display) -> Self {
        Self::new(ICPATCH_BAD_ARGUMENT, message)
    }

    /// Keeps the message for `icpatch_error`, unless the thread is ending.
    #[cold]
    pub(super) fn report(self) -> icpatch_status {
        _ = MESSAGE.try_with(|message| message.replace(to_c(&self.1)));
        self.0
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidLayout(_) | Error::InvalidOptions(_) => ICPATCH_BAD_ARGUMENT,
            Error::InvalidForm(_) | Error::InvalidSite { .. } => ICPATCH_BAD_ARGUMENT,
            Error::NotRegistered => ICPATCH_BAD_ARGUMENT,
            Error::Unavailable { .. } | Error::NoExecutableMemory => ICPATCH_UNAVAILABLE,
            Error::Gone | Error::Refused(Reason::Gone) => ICPATCH_GONE,
            Error::Refused(Reason::Stale) => ICPATCH_STALE,
            Error::Refused(Reason::InvalidCase(_)) => ICPATCH_BAD_ARGUMENT,
            Error::Refused(_) | Error::NotPlaced(_) | Error::TooMany(_) => ICPATCH_REFUSED,
            Error::StillCached(_) => ICPATCH_STILL_CACHED,
            Error::Dropped(_) => ICPATCH_LOG_FAILED,
            #[cfg(native)]
            Error::Assemble(_) => ICPATCH_BAD_ARGUMENT,
            #[cfg(native)]
            Error::Symbols(_) => ICPATCH_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Error::from(reason).into()
    }
}

/// Fails with `ICPATCH_BAD_ARGUMENT` if something `is_wrong`.
#[inline]
pub(super) fn refuse_if(is_wrong: bool, message: impl Display) -> Outcome {
    if is_wrong { Err(Failure::bad(message)) } else { Ok(()) }
}

pub(super) fn status(call: impl FnOnce() -> Outcome) -> icpatch_status {
    call().map_or_else(Failure::report, |()| ICPATCH_OK)
}

pub(super) fn to_c(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// The message of this thread's latest error, or "". It holds until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn icpatch_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
