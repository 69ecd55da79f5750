//! A site that checks each of its accesses against the heap.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use icpatch::trace::Ring;
use icpatch::{Cache, Error, Kind, Mode, Reason, SiteId};

use super::{FIELD, FIELD_CALL, GETTER, Heap, Inline, Object, Vm};
use crate::{Entry, Function};

/// A function of one site, or an inline cell.
#[derive(Clone, Debug)]
pub struct Site {
    pub(super) id: Option<SiteId>,
    pub kind: Kind,
    /// `None` for a cell.
    pub function: Option<Function>,
    pub address: usize,
    pub inline: Option<(&'static Inline, Entry)>,
}

impl Site {
    /// Not for an inline cell, whose site comes and goes.
    pub fn id(&self) -> SiteId {
        self.id.expect("a site that is no inline cell")
    }

    /// `None` for a cold cell.
    pub fn current_id<M: Mode>(&self, cache: &Cache<Vm, M>) -> Option<SiteId> {
        self.inline.map_or(self.id, |(inline, _)| cache.site_of(inline.cell()))
    }

    /// Whether a thread may pass this point, if it came to it when shape 0's floor was `floor`.
    pub fn may_be_passed(&self, vm: &Vm, floor: u64) -> bool {
        vm.armed(self.address).load(SeqCst) > floor
    }

    /// The cell's memory is leaked, since its cache may write to it after the `Site` has gone.
    pub fn cell(kind: Kind, name: u64) -> Self {
        let inline = Some((&*Box::leak(Box::new(Inline::new(name))), Entry::FieldFirst));
        Self { id: None, kind, function: None, address: 0, inline }
    }

    /// # Safety
    /// As `Cache::free`, or for a cell as `Cache::free_cells`.
    pub unsafe fn free<M: Mode>(&self, cache: &Cache<Vm, M>) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.function {
                Some(function) => crate::free(cache, function),
                None => cache.free_cells(std::slice::from_ref(self.inline.unwrap().0.cell())),
            }
        }
    }

    /// Does one access. Every test keeps the site alive and, in shared mode, its thread registered.
    #[inline]
    pub fn run<M: Mode>(&self, cache: &Cache<Vm, M>, receiver: u64, key: u64, value: u64) -> u64 {
        // SAFETY: as above. A function ignores the arguments that its kind lacks.
        unsafe {
            if let Some(function) = &self.function {
                let run: extern "C" fn(u64, u64, u64, u64) -> u64 = function.as_fn();
                return run(receiver, if self.kind == Kind::Store { value } else { key }, value, 0);
            }
            let (inline, entry) = self.inline.expect("a site without code is a cell");
            inline.run(cache, (self.kind, entry), [receiver, key, value])
        }
    }

    /// Has `around` do one access to an object that is this thread's own, and checks it. A point
    /// that takes its exit is armed again.
    #[inline]
    pub fn check_within<M: Mode>(
        &self,
        cache: &Cache<Vm, M>,
        object: &Object,
        key: u64,
        around: impl FnOnce(&dyn Fn() -> u64) -> u64,
    ) {
        let (vm, shape): (&Vm, usize) = (cache.host(), object.shape());
        let floors @ [floor, _] = [vm.floor(shape), vm.methods.floor(shape)];
        let [receiver, second] = vm.operands(self.kind, object, key);
        if self.kind.is_store() {
            let slot: &AtomicU64 = &object.slots[Heap::slot(shape, key, 0)];
            let value: u64 = slot.load(SeqCst).wrapping_add(1 << 32);
            around(&|| self.run(cache, receiver, key, value));
            assert!(slot.load(SeqCst) == value, "wrong slot for {key:#x} of {shape}: {self:?}");
        } else {
            let loaded = around(&|| self.run(cache, receiver, second, 0));
            let right = match self.kind {
                Kind::InvalidationPoint if loaded == 0 => {
                    let armed = self.arm(cache, || ());
                    matches!(armed, Ok(()) | Err(Reason::Stale | Reason::Gone))
                }
                Kind::InvalidationPoint => self.may_be_passed(vm, floor),
                _ if key == FIELD_CALL => vm.allows_call(
                    shape,
                    key,
                    floors,
                    loaded.wrapping_sub(vm.value(object, FIELD, 0)),
                ),
                kind if kind.is_call() || key == GETTER => {
                    vm.allows_call(shape, key, floors, loaded)
                }
                kind if kind.is_address() => vm.allows_address(object, key, floor, loaded),
                _ => vm.allows(object, key, floor, loaded),
            };
            assert!(right, "wrong value {loaded:#x} for {key:#x} of {shape}: {self:?}");
        }
    }

    /// Does and checks an access to the first owner's object of `shape`.
    pub fn check<M: Mode>(&self, cache: &Cache<Vm, M>, shape: usize, key: u64) {
        self.check_within(cache, cache.host().object(0, shape), key, |access| access());
    }

    /// Checks that the site learns `shapes`, and then stops missing.
    #[track_caller]
    pub fn settles<M: Mode>(&self, cache: &Cache<Vm, M>, log: &Ring, shapes: &[usize], key: u64) {
        let round = || shapes.iter().for_each(|&shape| self.check(cache, shape, key));
        (0..3).for_each(|_| round());
        self.hits(cache, log, shapes, key);
    }

    /// Checks that the site already has `shapes`.
    #[track_caller]
    pub fn hits<M: Mode>(&self, cache: &Cache<Vm, M>, log: &Ring, shapes: &[usize], key: u64) {
        let before: usize = log.events().len();
        shapes.iter().for_each(|&shape| self.check(cache, shape, key));
        assert_eq!(log.events()[before..], [], "the site misses");
    }
}
