//! Logs that go to a file, to a callback, or to standard error.

use std::ffi::{c_char, c_int, c_void};
use std::io::{self, ErrorKind, Write};
use std::mem::MaybeUninit;

use super::argument::{StartsWithSize, path, variant};
use super::status::{Failure, Outcome, icpatch_status, refuse_if};
use crate::api::without_unwinding;
use crate::os;
use crate::trace::{Dropped, JsonLines, LogFile, Sink, Text, V8Log};

#[derive(Clone, Copy)]
#[repr(C)]
pub enum icpatch_log_format {
    /// Lines such as `[LoadIC : inline patch x]`.
    ICPATCH_TEXT,
    /// Every event, for `icpatch report` and for scripts.
    ICPATCH_JSON_LINES,
    /// V8's log, for its viewers.
    ICPATCH_V8_LOG,
}
use icpatch_log_format::*;

/// A log. Each event is written as it happens. With neither `path` nor `write`, it goes to standard error.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct icpatch_log {
    size: usize,
    format: MaybeUninit<icpatch_log_format>,
    /// A new file, which only its owner can read, or an old log to overwrite. The caches of one process
    /// add to the same log, unless it is V8's. Any other file is refused, and so is one that another
    /// process is logging to.
    path: *const c_char,
    /// Takes whole lines, on one thread at a time, and gives 0 or an error number. It does not call
    /// the cache, fork, wait for another thread, or do what only `perform` may.
    write: Option<
        unsafe extern "C-unwind" fn(
            context: *mut c_void,
            text: *const c_char,
            length: usize,
        ) -> c_int,
    >,
    context: *mut c_void,
}

// SAFETY: it starts with its size, and is otherwise numbers and pointers.
unsafe impl StartsWithSize for icpatch_log {}

// SAFETY: C knows that any thread of a shared cache may call `write`.
unsafe impl Send for icpatch_log {}

impl Write for icpatch_log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(write) = self.write else { return os::write_to_stderr(bytes) };
        // SAFETY: C's promise.
        let call = || unsafe { write(self.context, bytes.as_ptr().cast(), bytes.len()) };
        match without_unwinding(call) {
            0 => Ok(bytes.len()),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl icpatch_log {
    pub(super) fn check(&self) -> Outcome<icpatch_log_format> {
        let has_both = !self.path.is_null() && self.write.is_some();
        refuse_if(has_both, "a log has `path` or `write`, not both")?;
        // SAFETY: that is the last, and the struct came from C.
        unsafe { variant(self.format, ICPATCH_V8_LOG, "format") }
    }

    pub(super) unsafe fn open(self) -> Outcome<Box<dyn Sink>> {
        // SAFETY: C's promise.
        let (format, path) = (self.check()?, unsafe { path(self.path) });
        let Some(path) = path else { return Ok(sink(format, self)) };
        let failure = |error: io::Error| {
            let dropped = error.get_ref().and_then(|it| it.downcast_ref::<Dropped>());
            let error = dropped.map_or(&error, Dropped::cause);
            let message = format!("cannot log to {path:?}: {error}");
            Failure::new(icpatch_status::ICPATCH_LOG_FAILED, message)
        };
        let mut sink = sink(format, LogFile::open(&path).map_err(failure)?);
        match sink.flush() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(failure(error)),
            // A full disk does not stop the VM, and `icpatch_flush` reports it.
            _ => Ok(sink),
        }
    }
}

fn sink(format: icpatch_log_format, writer: impl Write + Send + 'static) -> Box<dyn Sink> {
    let writer: Box<dyn Write + Send> = Box::new(writer);
    match format {
        ICPATCH_TEXT => Box::new(Text::new(writer)),
        ICPATCH_JSON_LINES => Box::new(JsonLines::new(writer)),
        ICPATCH_V8_LOG => Box::new(V8Log::new(writer)),
    }
}
