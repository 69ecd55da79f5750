//! Whether other threads may be running a cache's code.

use std::cell::RefCell;
use std::sync::PoisonError;

use crate::sync::Mutex;

/// [`Exclusive`] or [`Shared`].
pub trait Mode: sealed::Locking + 'static {}

/// One thread runs the code. Sites have no padding and are retargeted in place, and the cache can
/// neither be shared nor sent.
///
/// ```compile_fail,E0277
/// fn share<H: icpatch::Host + Sync>(cache: &icpatch::Cache<H>) {
///     std::thread::scope(|scope| drop(scope.spawn(|| cache.strategy())));
/// }
/// ```
///
/// ```compile_fail,E0277
/// fn send<H: icpatch::Host + Send + Sync + 'static>(cache: icpatch::Cache<H>) {
///     std::thread::spawn(move || cache.strategy());
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Exclusive {}

/// Many threads run the code, while others patch, invalidate and free it.
///
/// ```
/// use icpatch::{Cache, Host, Shared};
///
/// fn share<H: Host<Shared> + Send + Sync>(cache: &Cache<H, Shared>) {
///     std::thread::scope(|scope| drop(scope.spawn(|| cache.strategy())));
/// }
/// ```
///
/// What needs the world stopped is only on [`Stopped`](crate::Stopped):
///
/// ```compile_fail,E0599
/// use icpatch::{Cache, Host, Shared, Verdict};
///
/// unsafe fn collect<H: Host<Shared>>(cache: &Cache<H, Shared>) {
///     unsafe { cache.visit(|_| Verdict::Keep) };
/// }
/// ```
///
/// A template for one mode does not fit the other:
///
/// ```compile_fail,E0308
/// use icpatch::{Cache, Exclusive, Host, Name, Position, Shared, Template};
///
/// fn mix<H: Host<Shared>>(cache: &Cache<H, Shared>, template: &Template<Exclusive>) {
///     cache.callable(template, Name(0), "f", Position::default());
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Shared {}

impl Mode for Exclusive {}
impl Mode for Shared {}

pub(super) mod sealed {
    #[doc(hidden)]
    pub trait Locking {
        const SHARED: bool;
        type Lock<T>: From<T>;

        fn locked<T, R>(lock: &Self::Lock<T>, step: impl FnOnce(&mut T) -> R) -> R;
    }
}

impl sealed::Locking for Exclusive {
    const SHARED: bool = false;
    /// It is not `Sync`, so the `Arc` that holds it can be neither shared nor sent.
    type Lock<T> = RefCell<T>;

    #[inline(always)]
    fn locked<T, R>(lock: &RefCell<T>, step: impl FnOnce(&mut T) -> R) -> R {
        step(&mut lock.borrow_mut())
    }
}

impl sealed::Locking for Shared {
    const SHARED: bool = true;
    type Lock<T> = Mutex<T>;

    #[inline(always)]
    fn locked<T, R>(lock: &Mutex<T>, step: impl FnOnce(&mut T) -> R) -> R {
        step(&mut lock.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
