//! The cache as C holds it.

use std::ffi::{CString, c_char, c_void};
use std::sync::OnceLock;

use super::argument::{self, free, output, reference};
use super::host::{Foreign, icpatch_host};
use super::options::{icpatch_options, icpatch_strategy, read_options};
use super::status::{Failure, Outcome, icpatch_status, status, to_c};
use crate::api::{Cache, Shared};
use crate::error::Error;
use crate::os::fork;

/// The inline caches of one VM.
pub struct icpatch_cache(());

/// What an `icpatch_cache` really is.
#[repr(C)]
pub(super) struct Handle {
    /// First, where `hits.h` finds it for the write barrier.
    vm: *mut c_void,
    pub(super) cache: Either,
    fallbacks: OnceLock<CString>,
    #[cfg(native)]
    pub(super) functions: super::functions::Functions,
}

pub(super) enum Either {
    Exclusive(Cache<Foreign>),
    Shared(Cache<Foreign, Shared>),
}

/// Compiles `$body` for the cache of each mode.
macro_rules! either {
    ($cache:expr, |$name:ident| $body:expr) => {
        match $cache {
            $crate::capi::cache::Either::Exclusive($name) => $body,
            $crate::capi::cache::Either::Shared($name) => $body,
        }
    };
}
pub(super) use either;

#[inline(always)]
pub(super) unsafe fn handle<'a>(cache: *const icpatch_cache) -> Outcome<&'a Handle> {
    // SAFETY: C's promise.
    unsafe { reference(cache.cast(), "cache") }
}

/// The status of `$body`, which gives a `Result`, for the cache behind a pointer from C.
macro_rules! with_cache {
    ($cache:ident, $body:expr) => {
        $crate::capi::status::status(|| {
            let handle = $crate::capi::cache::handle($cache)?;
            Ok($crate::capi::cache::either!(&handle.cache, |$cache| _ = $body?))
        })
    };
}
pub(super) use with_cache;

/// Makes a cache. Each of the host's callbacks is given `vm`. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_new(
    host: *const icpatch_host,
    vm: *mut c_void,
    options: *const icpatch_options,
    cache: *mut *mut icpatch_cache,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let (result, host) = (output(cache, "cache")?, Foreign::read(host, vm)?);
        // Before a log is opened, which empties its file.
        host.layout.check().map_err(Error::InvalidLayout)?;
        let options = read_options(options)?;
        let cache = match host.is_shared() {
            true => Either::Shared(Cache::shared(host.layout, host, options)?),
            false => Either::Exclusive(Cache::new(host.layout, host, options)?),
        };
        let handle = Handle {
            vm,
            cache,
            fallbacks: OnceLock::new(),
            #[cfg(native)]
            functions: Default::default(),
        };
        result.write(Box::into_raw(Box::new(handle)).cast());
        Ok(())
    })
}

/// Frees a cache, its templates and its code, which nothing may be running. On Linux it leaves
/// `static` cells cold. It touches no others, so they may go first, if no other function of the cache is
/// called in between. A null cache is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_free(cache: *mut icpatch_cache) {
    // SAFETY: C's promise.
    unsafe { free(cache.cast::<Handle>(), "cache") }
}

/// Gives the strategy in use, and a line for each that `ICPATCH_AUTO` passed over, which says why.
/// The text lasts as long as the cache. `ICPATCH_AUTO` chooses now if it has not yet, so a VM that will
/// restrict itself calls this first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_get_strategy(
    cache: *const icpatch_cache,
    strategy: *mut icpatch_strategy,
    fallbacks: *mut *const c_char,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let (strategy, fallbacks) = (output(strategy, "strategy"), output(fallbacks, "fallbacks"));
        let (strategy, fallbacks, handle) = (strategy?, fallbacks?, handle(cache)?);
        strategy.write(either!(&handle.cache, |cache| cache.strategy()).into());
        let line = |(strategy, why)| format!("{strategy}: {why}\n");
        let lines: String = either!(&handle.cache, |cache| cache.fallbacks().map(line).collect());
        // A child would wait for ever for a thread that was setting the text.
        let _no_fork = matches!(handle.cache, Either::Shared(_)).then(fork::enter);
        fallbacks.write(handle.fallbacks.get_or_init(|| to_c(&lines)).as_ptr());
        Ok(())
    })
}

/// Gives the logs the text of a `file` that an `icpatch_source` names, so that V8's viewers can show
/// each site on its line. Call it once for each file, before its code runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_log_script(
    cache: *mut icpatch_cache,
    file: *const c_char,
    text: *const c_char,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let given = argument::text(file).zip(argument::text(text));
        let (file, text) = given.ok_or_else(|| Failure::bad("`file` or `text` is null"))?;
        either!(&handle(cache)?.cache, |cache| cache.log_script(&file, &text));
        Ok(())
    })
}

/// Fails if a debugger or a profiler of the options will not show this cache's code, and says what to
/// do instead. Nothing else is wrong, so print `icpatch_error` as a warning and go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_check_symbols(cache: *mut icpatch_cache) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.check_symbols()) }
}

/// Reports the events that the logs have lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_flush(cache: *mut icpatch_cache) -> icpatch_status {
    // SAFETY: C's promise.
    unsafe { with_cache!(cache, cache.flush()) }
}
