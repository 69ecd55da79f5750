//! The findings that are about machine code.

use std::fmt::{self, Write as _};
use std::time::Duration;

use anyhow::{Result, ensure};
use icpatch::asm::{CodeAsm, Imm32};
use icpatch::iced_x86::code_asm::eax;
use icpatch::{CodeSpace, Platform};

use super::timing::median;

pub fn synchronisation(out: &mut String) -> fmt::Result {
    let platform = Platform::detect();
    writeln!(out, "\nSynchronisation after a patch")?;
    writeln!(out, "  this thread    {}", platform.serialising_instruction())?;
    match platform.membarrier() {
        Ok(()) => writeln!(out, "  other threads  membarrier works"),
        Err(reason) => writeln!(out, "  other threads  {reason}"),
    }
}

pub fn patch_cost(space: &CodeSpace) -> Result<Duration> {
    let mut asm = CodeAsm::new();
    asm.endbr64()?;
    asm.mov(eax, -1)?;
    let answer = asm.patchable::<Imm32>();
    asm.ret()?;
    let function = space.install(asm.finish()?, "answer")?;
    // SAFETY: the code takes nothing and returns a 32-bit integer, and `space` outlives the calls.
    let run: extern "C" fn() -> u32 = unsafe { function.as_fn() };
    median(|step| {
        space.patch(&function, answer, step.into())?;
        ensure!(run() == step, "the patch did not take effect");
        Ok(())
    })
}
