//! Lets one test run in either mode.

use icpatch::{
    Age, Cache, Error, Exclusive, Host, Layout, Mode, Options, Reference, Shared, Thread, Verdict,
};

/// What differs between the modes, when one thread does everything.
pub trait TestMode: Mode + Sized {
    const IS_SHARED: bool;

    fn open<H: Host<Self> + Send + Sync>(
        layout: Layout,
        host: H,
        options: Options,
    ) -> Result<Cache<H, Self>, Error>;

    /// Registers this thread, if the mode needs that.
    fn register<H: Host<Self>>(cache: &Cache<H, Self>) -> Option<Thread>;

    /// # Safety
    /// As `Cache::visit`, and no other thread uses the cache.
    unsafe fn visit<H: Host<Self>>(
        cache: &Cache<H, Self>,
        visitor: impl FnMut(Reference) -> Verdict,
    ) -> Result<(), Error>;

    /// # Safety
    /// As `Cache::visit_young`, and no other thread uses the cache.
    unsafe fn visit_young<H: Host<Self>>(
        cache: &Cache<H, Self>,
        visitor: impl FnMut(Reference) -> (Verdict, Age),
    ) -> Result<(), Error>;
}

impl TestMode for Exclusive {
    const IS_SHARED: bool = false;

    fn open<H: Host>(layout: Layout, host: H, options: Options) -> Result<Cache<H>, Error> {
        Cache::new(layout, host, options)
    }

    fn register<H: Host>(_: &Cache<H>) -> Option<Thread> {
        None
    }

    unsafe fn visit<H: Host>(
        cache: &Cache<H>,
        visitor: impl FnMut(Reference) -> Verdict,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { cache.visit(visitor) }
    }

    unsafe fn visit_young<H: Host<Self>>(
        cache: &Cache<H, Self>,
        visitor: impl FnMut(Reference) -> (Verdict, Age),
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { cache.visit_young(visitor) }
    }
}

impl TestMode for Shared {
    const IS_SHARED: bool = true;

    fn open<H: Host<Self> + Send + Sync>(
        layout: Layout,
        host: H,
        options: Options,
    ) -> Result<Cache<H, Self>, Error> {
        Cache::shared(layout, host, options)
    }

    fn register<H: Host<Self>>(cache: &Cache<H, Self>) -> Option<Thread> {
        Some(cache.register_thread())
    }

    unsafe fn visit<H: Host<Self>>(
        cache: &Cache<H, Self>,
        visitor: impl FnMut(Reference) -> Verdict,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { cache.world_is_stopped().visit(visitor) }
    }

    unsafe fn visit_young<H: Host<Self>>(
        cache: &Cache<H, Self>,
        visitor: impl FnMut(Reference) -> (Verdict, Age),
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { cache.world_is_stopped().visit_young(visitor) }
    }
}
