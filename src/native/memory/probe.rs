//! Finds out what this host allows, by trying it.

use super::cpu::Serialiser;
use super::region::Region;
use super::write::Write;
use crate::case::Reason;
use crate::native::asm::TRAP;
use crate::os::{self, Strategy, fork};

/// How this host synchronises code. To see whether a strategy works, build a cache with it.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    serialiser: Serialiser,
    membarrier: Result<(), Reason>,
}

impl Platform {
    /// Asks the processor and the kernel.
    pub fn detect() -> Self {
        Self { serialiser: Serialiser::detect(), membarrier: os::synchronise_cores() }
    }

    /// The instruction that follows a `dual` patch: `serialize`, `iretq` or `cpuid`.
    pub fn serialising_instruction(&self) -> &'static str {
        match self.serialiser {
            Serialiser::Serialize => "serialize",
            Serialiser::Iretq => "iretq",
            Serialiser::Cpuid => "cpuid",
        }
    }

    /// Whether `membarrier` can serialise other threads, which shared patching needs.
    pub fn membarrier(&self) -> Result<(), Reason> {
        self.membarrier
    }
}

/// Reserves `size` bytes with `strategy`, `Dual` or `Protect`, and checks that patches take effect.
pub(crate) fn open(strategy: Strategy, size: usize, shared: bool) -> Result<Region, String> {
    let explain = |reason: Reason| reason.detail().unwrap_or_else(|| reason.to_string());
    if shared && strategy == Strategy::Protect {
        return Err("a page that is being patched would fault the other threads".into());
    }
    fork::install_handlers().map_err(explain)?;
    if shared {
        os::synchronise_cores().map_err(explain)?;
    }
    let mut region = Region::new(strategy, size).map_err(explain)?;
    if patches_take_effect(&mut region).map_err(explain)? {
        region.try_growing().map(|()| region).map_err(explain)
    } else {
        Err("patched code still ran as before, as it does under an emulator".into())
    }
}

/// Writes, runs, patches and runs again.
///
/// ```text
///     endbr64
///     mov  eax, <answer>
///     ret
/// ```
fn patches_take_effect(region: &mut Region) -> Result<bool, Reason> {
    let code = |answer: u8| [0xF3, 0x0F, 0x1E, 0xFA, 0xB8, answer, 0, 0, 0, 0xC3];
    let start: usize = region.range().start;
    region.commit(&(start..start + code(0).len()))?;
    let mut write = |bytes: [u8; 10]| {
        let done = region.write(&[Write::Code { address: start, bytes: &bytes }]);
        Serialiser::detect().run();
        done
    };
    for answer in [1, 2] {
        write(code(answer))?;
        // SAFETY: the function above was just written there, and is executable.
        let run = unsafe { std::mem::transmute::<usize, extern "C" fn() -> u32>(start) };
        if run() != u32::from(answer) {
            return Ok(false);
        }
    }
    write([TRAP; 10]).map(|()| true)
}
