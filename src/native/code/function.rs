//! The VM's handle to a function.

use std::ops::Range;
use std::sync::Arc;

use crate::site::SiteId;
use crate::slab::{FunctionIndex, Serial};

/// Code that has an address. Dropping this handle frees nothing.
///
/// # Running it
///
/// Making and patching code is safe; entering it is not, by whatever route. Whoever does so
/// promises that, for as long as it runs:
///
/// - The code is sound, with its write barriers and with each patch made to it.
/// - The cache is alive, and the function has not been freed.
/// - Each site's name and operands are words that the [`Host`](crate::Host) can act on. A site
///   [without a tag test](crate::Form::without_tag_test) gets only objects.
/// - No site runs whose name a collector has [cleared](crate::Verdict::Clear), and none runs
///   between an [`Error::StillCached`](crate::Error::StillCached) and the next invalidation that
///   succeeds.
/// - The thread is the cache's own or, in shared mode, is
///   [registered](crate::Cache::register_thread) and has not stepped out.
#[derive(Clone, Debug)]
pub struct Function {
    pub(super) index: FunctionIndex,
    pub(super) serial: Serial,
    pub(super) range: Range<usize>,
    pub(super) sites: Arc<[SiteId]>,
}

impl Function {
    /// The address of the first byte. It never changes. See [Running it](Self#running-it).
    pub fn address(&self) -> usize {
        self.range.start
    }

    /// The size in bytes, with the sites' miss code.
    pub fn size(&self) -> usize {
        self.range.len()
    }

    /// The ids of its sites, by number.
    pub fn sites(&self) -> &[SiteId] {
        &self.sites
    }

    /// The code as a function pointer of type `F`, such as `extern "C" fn(u64) -> u64`.
    ///
    /// # Safety
    /// `F` is a function pointer that matches the code, and each call of it keeps the promises
    /// under [Running it](Self#running-it).
    #[inline]
    pub unsafe fn as_fn<F: Copy>(&self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>(), "`F` must be a function pointer") };
        // SAFETY: the sizes match, and the caller vouches for the type.
        unsafe { std::mem::transmute_copy(&self.range.start) }
    }
}
