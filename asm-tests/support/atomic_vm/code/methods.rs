//! The methods as machine code.

use std::sync::atomic::Ordering::SeqCst;

use icpatch::{Cache, Mode, Sites, Target};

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

    /// Calls what a cell has said to.
    pub(crate) fn enter(&self, target: Target) -> u64 {
        type Method = extern "C" fn(u64, u64, u64, u64) -> u64;
        // SAFETY: a target is a method, and stays so until this thread's next safepoint.
        let method = unsafe { std::mem::transmute::<usize, Method>(target.address()) };
        method(0, 0, 0, target.callee())
    }
}
