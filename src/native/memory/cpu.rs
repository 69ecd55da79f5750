//! What patching needs from the processor: whole stores, serialising, and which registers it has.

use std::arch::asm;
use std::arch::x86_64::{__cpuid, __cpuid_count, _xgetbv};
use std::hint::black_box;
use std::sync::OnceLock;

/// Writes the low `width` bytes of `bits`, 1, 4 or 8, with one instruction (rule 6).
///
/// # Safety
/// `at` is writable for `width` bytes.
#[inline]
pub(super) unsafe fn store(at: *mut u8, bits: u64, width: usize) {
    // SAFETY: the caller's promise. Rust has no other unaligned store that is surely not split.
    unsafe {
        if width == 8 {
            asm!("mov qword ptr [{}], {}", in(reg) at, in(reg) bits, options(nostack, preserves_flags));
        } else if width == 1 {
            at.write_volatile(bits as u8);
        } else {
            asm!("mov dword ptr [{}], {:e}", in(reg) at, in(reg) bits, options(nostack, preserves_flags));
        }
    }
}

/// An instruction after which this thread fetches code afresh. Intel asks for one after code is
/// written through another mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Serialiser {
    Serialize,
    Iretq,
    /// Works everywhere, but a hypervisor traps it.
    Cpuid,
}

impl Serialiser {
    /// The cheapest that works here.
    pub(crate) fn detect() -> Self {
        static BEST: OnceLock<Serialiser> = OnceLock::new();
        *BEST.get_or_init(|| {
            if __cpuid(0).eax >= 7 && __cpuid_count(7, 0).edx & 1 << 14 != 0 {
                Self::Serialize
            } else if is_valgrind() || has_shadow_stack() {
                Self::Cpuid
            } else {
                Self::Iretq
            }
        })
    }

    #[inline]
    pub(crate) fn run(self) {
        match self {
            // SAFETY: only `detect` chooses it, where the processor has it.
            Self::Serialize => unsafe { asm!("serialize", options(nostack, preserves_flags)) },
            // SAFETY: the frame returns to the next instruction, with the same stack and flags.
            Self::Iretq => unsafe {
                asm!(
                    "mov {stack}, rsp",
                    "mov {word:e}, ss",
                    "push {word}",
                    "push {stack}",
                    "pushfq",
                    "mov {word:e}, cs",
                    "push {word}",
                    "lea {word}, [rip + 2f]",
                    "push {word}",
                    "iretq",
                    "2:",
                    stack = out(reg) _,
                    word = out(reg) _,
                );
            },
            Self::Cpuid => _ = black_box(__cpuid(0)),
        }
    }
}

/// `iretq` would pop a shadow stack that has no frame for it. This is not to run under Valgrind.
fn has_shadow_stack() -> bool {
    let mut pointer: u64 = 0;
    // SAFETY: without a shadow stack this is a no-op, on old processors too.
    unsafe { asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer != 0
}

/// Valgrind knows neither `iretq` nor `rdsspq`.
fn is_valgrind() -> bool {
    const RUNNING_ON_VALGRIND: [u64; 6] = [0x1001, 0, 0, 0, 0, 0];
    let mut layers: u64 = 0;
    // SAFETY: the rotations add up to 128 bits and change nothing. Valgrind takes them as a
    // request.
    unsafe {
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") RUNNING_ON_VALGRIND.as_ptr(),
            inout("rdx") layers,
            options(nostack),
        );
    }
    layers != 0
}

/// The registers that this processor has beyond SSE's, and that the kernel has enabled.
#[derive(Clone, Copy)]
pub(crate) struct ExtraRegisters {
    pub(crate) has_avx: bool,
    pub(crate) has_avx512: bool,
    /// AVX-512's masks have 64 bits, and not 16.
    pub(crate) has_wide_masks: bool,
    pub(crate) has_apx: bool,
}

impl ExtraRegisters {
    pub(crate) fn detect() -> Self {
        const APX_STATE: u64 = 1 << 19;
        let has_avx = is_x86_feature_detected!("avx");
        Self {
            has_avx,
            has_avx512: is_x86_feature_detected!("avx512f"),
            has_wide_masks: is_x86_feature_detected!("avx512bw"),
            // SAFETY: a kernel that has enabled AVX has enabled xgetbv.
            has_apx: has_avx && unsafe { _xgetbv(0) } & APX_STATE != 0,
        }
    }
}
