//! The methods as machine code.

use std::sync::atomic::Ordering::SeqCst;

use icpatch::{Cache, Error, Mode, Sites};

use crate::atomic_vm::methods::{COUNT, SIZE};
use crate::atomic_vm::{Methods, Vm};
use crate::{Distance, OwnMemory};

/// ```text
///     lea  rax, [rcx + COUNT + <number>]
///     ret
/// ```
fn code() -> Vec<u8> {
    let method = |[low, high]: [u8; 2]| [0x48, 0x8D, 0x81, low, high, 0, 0, 0xC3];
    (COUNT..2 * COUNT).flat_map(|gives| method((gives as u16).to_le_bytes())).collect()
}

impl Methods {
    /// Puts the near methods in the cache, and frees any that were there. No call can be made
    /// before the first time.
    pub fn install<M: Mode>(&self, cache: &Cache<Vm, M>) {
        let mut installed = self.installed.lock().unwrap();
        let new = cache.install(code(), Sites::new("methods")).unwrap();
        self.far.get_or_init(|| {
            let far = OwnMemory::new(COUNT * SIZE, new.address(), Distance::Far);
            far.write(far.address(), &code());
            far
        });
        self.near.store(new.address(), SeqCst);
        if let Some(old) = installed.replace(new) {
            // SAFETY: no lookup gives it now, and no method passes a safepoint.
            unsafe { cache.free(&old) }.unwrap();
        }
    }

    /// Moves `shape` to its next tier, and retargets its callers.
    pub fn recompile<M: Mode>(&self, cache: &Cache<Vm, M>, shape: usize) -> Result<(), Error> {
        let _installed = self.installed.lock().unwrap();
        let old = self.tiers[shape].fetch_add(1, SeqCst);
        let [even, odd] = [0, 1].map(|version| {
            let [old, new] = [old, old + 1].map(|tier| self.at(shape, version, tier));
            // SAFETY: it is the same method.
            unsafe { cache.retarget(old, new) }
        });
        self.settled[shape].store(old + 1, SeqCst);
        even.and(odd)
    }
}
