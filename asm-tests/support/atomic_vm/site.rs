//! A site that checks each of its accesses against the heap.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use icpatch::Register::{RCX, RDI, RSI};
use icpatch::trace::Ring;
use icpatch::{Cache, DataCell, Error, Form, Function, Kind, Mode, Name, Position, Reason};
use icpatch::{SiteId, Sites, Template, Validity};

use super::{BOUND, Heap, Object, Vm};
use crate::OwnMemory;

/// `mov eax, 1; ret` after an invalidation point, and then its exit: `xor eax, eax; ret`.
const AFTER_POINT: [&[u8]; 2] = [&[0xB8, 1, 0, 0, 0, 0xC3], &[0x31, 0xC0, 0xC3]];

/// As `Form::callable`, but a call is no tail call, and it has a callee if `key` gives one.
pub fn form(kind: Kind, key: u64) -> Form {
    let form = match kind {
        Kind::Call => Form::call(RDI),
        Kind::WordCall => Form::word_call(RDI),
        Kind::PairCall => Form::pair_call(RDI, RSI),
        Kind::GlobalCall => Form::global_call(),
        _ => Form::callable(kind),
    };
    if key == BOUND { form.callee(RCX) } else { form }
}

/// A function that starts with its one site. At an invalidation point it gives 1, or 0 from its exit.
pub fn frame<M: Mode>(template: &Template<M>, kind: Kind, name: u64) -> (Vec<u8>, Sites<M>) {
    let (mut code, mut sites) = (template.bytes().to_vec(), Sites::new("code"));
    sites.add(0, template, Name(name), Position::default());
    if kind == Kind::InvalidationPoint {
        sites.set_slow_path(0, code.len() + AFTER_POINT[0].len());
        code.extend(AFTER_POINT.concat());
    }
    code.push(0xC3);
    (code, sites)
}

/// A function of one site, or a data cell.
#[derive(Clone, Debug)]
pub struct Site {
    pub id: SiteId,
    pub kind: Kind,
    /// `None` for a cell.
    pub function: Option<Function>,
    pub address: usize,
}

impl Site {
    pub fn code<M: Mode>(cache: &Cache<Vm, M>, kind: Kind, name: u64) -> Result<Self, Error> {
        Self::with_form(cache, Form::callable(kind), kind, name)
    }

    pub fn with_form<M: Mode>(
        cache: &Cache<Vm, M>,
        form: Form,
        kind: Kind,
        name: u64,
    ) -> Result<Self, Error> {
        let template = cache.template(form)?;
        let function = if kind == Kind::InvalidationPoint {
            let (code, sites) = frame(&template, kind, name);
            cache.install(code, sites)
        } else {
            cache.callable(&template, Name(name), "code", Position::default())
        };
        Ok(Self::of(function?, kind))
    }

    /// A site at the start of `memory`.
    pub fn attached<M: Mode>(
        cache: &Cache<Vm, M>,
        form: Form,
        kind: Kind,
        name: u64,
        memory: OwnMemory,
    ) -> Result<Self, Error> {
        let (code, sites) = frame(&cache.template(form)?, kind, name);
        let (start, size) = (memory.address(), code.len() + sites.tail_size());
        memory.write(start, &code);
        // SAFETY: the writer keeps the memory mapped.
        Ok(Self::of(unsafe { cache.attach(start..start + size, sites, memory) }?, kind))
    }

    /// The first site of `function`, which starts with it.
    pub fn of(function: Function, kind: Kind) -> Self {
        let (id, address) = (function.sites()[0], function.address());
        Self { id, kind, function: Some(function), address }
    }

    /// Arms an invalidation point until shape 0 next changes. `meanwhile` runs just before that.
    pub fn arm<M: Mode>(
        &self,
        cache: &Cache<Vm, M>,
        meanwhile: impl FnOnce(),
    ) -> Result<(), Reason> {
        let (vm, ticket) = (cache.host(), cache.ticket());
        vm.armed(self.address).fetch_max(vm.version(0) + 1, SeqCst);
        meanwhile();
        cache.arm(ticket, &[self.id], &[Validity(0)])
    }

    /// Whether a thread may pass this point, if it came to it when shape 0's floor was `floor`.
    pub fn may_be_passed(&self, vm: &Vm, floor: u64) -> bool {
        vm.armed(self.address).load(SeqCst) > floor
    }

    pub fn cell<M: Mode>(cache: &Cache<Vm, M>, kind: Kind, name: u64) -> Self {
        let cell: &DataCell = cache.cell(kind, Name(name), "cell", Position::default()).unwrap();
        Self { id: cell.site(), kind, function: None, address: std::ptr::from_ref(cell) as usize }
    }

    /// # Safety
    /// As `Cache::free`.
    pub unsafe fn free<M: Mode>(&self, cache: &Cache<Vm, M>) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            self.function.as_ref().map_or_else(|| cache.free_cell(self.id), |f| cache.free(f))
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
            let cell: &DataCell = &*(self.address as *const DataCell);
            match self.kind {
                Kind::Load => return cache.load(cell, receiver),
                Kind::KeyedLoad => return cache.keyed_load(cell, receiver, key),
                Kind::Store => cache.store(cell, receiver, value),
                _ => cache.keyed_store(cell, receiver, key, value),
            }
            value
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
                    matches!(armed, Ok(()) | Err(Reason::Stale | Reason::Gone | Reason::GaveUp))
                }
                Kind::InvalidationPoint => self.may_be_passed(vm, floor),
                kind if kind.is_call() => vm.allows_call(shape, key, floors, loaded),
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
