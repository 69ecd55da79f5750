//! Registers by name, and those that a miss has saved.

use std::mem::MaybeUninit;

use iced_x86::Register;

use crate::capi::argument::{output, reference, variant};
use crate::capi::host::icpatch_registers;
use crate::capi::status::{Failure, Outcome, icpatch_status, status};
use crate::native::SavedRegisters;

/// Each is one more than its number in an instruction.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum icpatch_register {
    ICPATCH_NO_REGISTER,
    ICPATCH_RAX,
    ICPATCH_RCX,
    ICPATCH_RDX,
    ICPATCH_RBX,
    ICPATCH_RSP,
    ICPATCH_RBP,
    ICPATCH_RSI,
    ICPATCH_RDI,
    ICPATCH_R8,
    ICPATCH_R9,
    ICPATCH_R10,
    ICPATCH_R11,
    ICPATCH_R12,
    ICPATCH_R13,
    ICPATCH_R14,
    ICPATCH_R15,
}

/// # Safety
/// `given` is some number.
pub(super) unsafe fn read_register(
    given: MaybeUninit<icpatch_register>,
    what: &str,
) -> Outcome<Register> {
    // SAFETY: that is the last.
    Ok(numbered(unsafe { variant(given, icpatch_register::ICPATCH_R15, what) }? as u32))
}

/// The register that has this `number` in C, or `Register::None`.
pub(super) fn numbered(number: u32) -> Register {
    let is_register = (1..=icpatch_register::ICPATCH_R15 as u32).contains(&number);
    if is_register { Register::RAX + (number - 1) } else { Register::None }
}

/// Gives the place where a register other than `rsp` is saved, which a moving collector can update
/// until the callback returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_saved_register(
    registers: *const icpatch_registers,
    which: MaybeUninit<icpatch_register>,
    slot: *mut *mut u64,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let result = output(slot, "slot")?;
        let saved: &SavedRegisters = reference(registers.cast(), "registers")?;
        let slot = saved.slot(read_register(which, "which")?);
        result.write(slot.ok_or_else(|| Failure::bad("that register is not saved"))?);
        Ok(())
    })
}

/// Gives the site's `rsp`, and the address just after the site, which is the key for a stack map.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn icpatch_saved_frame(
    registers: *const icpatch_registers,
    stack_pointer: *mut usize,
    resume_address: *mut usize,
) -> icpatch_status {
    // SAFETY: C's promise.
    status(|| unsafe {
        let stack_pointer = output(stack_pointer, "stack_pointer");
        let resume_address = output(resume_address, "resume_address");
        let (stack_pointer, resume_address) = (stack_pointer?, resume_address?);
        let saved: &SavedRegisters = reference(registers.cast(), "registers")?;
        stack_pointer.write(saved.get(Register::RSP).unwrap_or(0) as usize);
        resume_address.write(saved.resume_address());
        Ok(())
    })
}
