//! The racing VM's threads, and how it stops them.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{RwLock, RwLockReadGuard};

use icpatch::Thread;

/// The VM's own way to stop the world: each running thread holds this for reading.
#[derive(Default)]
pub struct World {
    pub running: RwLock<()>,
    pub is_stopping: AtomicBool,
}

pub struct Mutator {
    pub thread: Thread,
    world: &'static World,
    pub running: Option<RwLockReadGuard<'static, ()>>,
    /// Inside a site that may be freed, a thread must not pass a safepoint.
    pub is_pinned: bool,
}

thread_local! {
    static MUTATOR: RefCell<Option<Mutator>> = const { RefCell::new(None) };
}

pub fn mutator<T>(act: impl FnOnce(&mut Mutator) -> T) -> T {
    MUTATOR.with_borrow_mut(|mutator| act(mutator.as_mut().unwrap()))
}

impl Mutator {
    /// Makes this thread a mutator until it leaves.
    pub fn enter(world: &'static World, register: impl FnOnce() -> Thread) {
        let running = Some(world.running.read().unwrap());
        MUTATOR.set(Some(Self { thread: register(), world, running, is_pinned: false }));
    }

    pub fn leave() {
        MUTATOR.take();
    }

    pub fn poll(&mut self) {
        self.thread.safepoint();
        if self.world.is_stopping.load(Relaxed) {
            self.step_out(|| ());
        }
    }

    pub fn step_out(&mut self, wait: impl FnOnce()) {
        self.thread.blocking(|| {
            drop(self.running.take());
            wait();
            self.running = Some(self.world.running.read().unwrap());
        });
    }
}

/// Getters, setters, slow accesses and slow calls pass safepoints, and wait out collections.
pub fn user_code() {
    mutator(|mutator| (!mutator.is_pinned).then(|| mutator.poll()));
}
