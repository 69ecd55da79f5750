//! What stands in for `src/sync.rs`: loom's atomics and lock, through which a flaw can be put in.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::LockResult;
pub(crate) use std::sync::atomic::{AtomicU64 as StaticU64, Ordering};

use crate::flaw::Flaw;

pub(crate) type AtomicU8 = Atomic<u8>;
pub(crate) type AtomicU16 = Atomic<u16>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicU64 = Atomic<u64>;
pub(crate) type AtomicUsize = Atomic<usize>;
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

/// All widths have one layout, which is the size of a `u64`, because the library works out addresses
/// in a table's front. Zeroed memory cannot be used, so a model makes cells with `InlineCell::default`.
#[derive(Debug)]
#[repr(C)]
pub struct Atomic<T> {
    word: Option<Box<Word>>,
    value: PhantomData<fn() -> T>,
}

#[derive(Debug)]
struct Word {
    bits: loom::sync::atomic::AtomicU64,
    turn: Turn,
    /// What `store` was last given. loom does not see this.
    latest: StaticU64,
}

impl Drop for Word {
    /// Has loom fail any schedule in which a row is freed while a thread may be reading its places.
    fn drop(&mut self) {
        self.bits.with_mut(|_| ());
    }
}

/// Has loom try both orders of any two threads that take it, without synchronising them.
///
/// loom reorders a store only with the last access before it, so a thread's own load hides those of
/// others. It never reorders fences.
#[derive(Debug, Default)]
struct Turn(loom::sync::atomic::AtomicU8);

impl Turn {
    fn take(&self) {
        self.0.swap(0, Ordering::Relaxed);
    }
}

loom::lazy_static!(static ref FENCES: Turn = Turn::default(););

pub trait Bits {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

macro_rules! bits {
    ($($integer:ty),*) => {$(
        impl Bits for $integer {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

bits!(u8, u16, u32, u64, usize);

impl<T> Bits for *mut T {
    fn to_bits(self) -> u64 {
        self as u64
    }

    /// The library follows each pointer that it loads, and a crash would say less.
    fn from_bits(bits: u64) -> Self {
        assert_ne!(bits, 0, "wrong value: a pointer that is not yet written");
        bits as Self
    }
}

impl<T: Bits> Atomic<T> {
    #[track_caller]
    pub fn new(value: T) -> Self {
        let first = value.to_bits();
        let bits = loom::sync::atomic::AtomicU64::new(first);
        let word = Word { bits, turn: Turn::default(), latest: StaticU64::new(first) };
        Self { word: Some(Box::new(word)), value: PhantomData }
    }

    fn word(&self) -> &Word {
        self.word.as_ref().expect("wrong value: zeroed memory was taken for an atomic")
    }

    /// # Safety
    /// `at` is the address of an `Atomic`, which is what a model's objects are made of.
    pub(crate) unsafe fn from_ptr<'a>(at: *mut T) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*at.cast() }
    }

    #[track_caller]
    pub fn load(&self, order: Ordering) -> T {
        // Most relaxed loads are under the lock. The rest are of a site's header, where loom makes up
        // for a turn by letting each load see an earlier store.
        if order != Ordering::Relaxed {
            self.word().turn.take();
        }
        let bits = self.word().bits.load(relaxed_by(Flaw::RelaxedLoads, order));
        T::from_bits(bits.saturating_add(Flaw::LoadsOneTooHigh.is_at_caller().into()))
    }

    #[track_caller]
    pub fn store(&self, value: T, order: Ordering) {
        let (word, bits) = (self.word(), value.to_bits());
        // Every miss stores its site's pace again, which would only multiply the schedules. Wider words
        // are always stored, because some differ from one schedule to the next.
        let is_unchanged = size_of::<T>() == 1 && word.latest.load(Ordering::Relaxed) == bits;
        if is_unchanged && order == Ordering::Relaxed {
            return;
        }
        word.turn.take();
        word.bits.store(bits, relaxed_by(Flaw::RelaxedStores, order));
        word.latest.store(bits, Ordering::Relaxed);
    }

    pub(crate) fn as_ptr(&self) -> *mut T {
        unreachable!("only an exclusive cache reads its cells as plain memory")
    }
}

impl<T: Bits + Default> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl AtomicU64 {
    #[track_caller]
    pub(crate) fn fetch_add(&self, value: u64, order: Ordering) -> u64 {
        self.word().bits.fetch_add(value, relaxed_by(Flaw::RelaxedStores, order))
    }
}

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    FENCES.take();
    if !Flaw::NoFence.is_at_caller() {
        loom::sync::atomic::fence(order);
    }
}

#[track_caller]
fn relaxed_by(flaw: Flaw, order: Ordering) -> Ordering {
    if flaw.is_at_caller() { Ordering::Relaxed } else { order }
}

loom::thread_local!(static LOCKS_TAKEN: Cell<usize> = Cell::new(0));

/// How often this thread has locked a cache, which a hit never does.
pub fn locks_taken() -> usize {
    LOCKS_TAKEN.with(Cell::get)
}

pub struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        // Its first use synchronises with all later ones, so that comes before any thread starts.
        FENCES.take();
        Self(loom::sync::Mutex::new(value))
    }
}

impl<T> Mutex<T> {
    pub(crate) fn lock(&self) -> LockResult<loom::sync::MutexGuard<'_, T>> {
        LOCKS_TAKEN.with(|count| count.update(|it| it + 1));
        self.0.lock()
    }
}
