//! Pauses a thread between any two instructions, with the processor's trap flag.

use std::arch::asm;
use std::cell::Cell;
use std::sync::Once;

use libc::{REG_EFL, REG_RIP, c_int, c_void};

pub const RAN_FREED_CODE: &str = "a thread ran freed code\n";

const TRAP_FLAG: i64 = 1 << 8;

/// The general registers, `rip` and the flags, in the order of libc's `REG_` constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Registers(pub [i64; 18]);

impl Registers {
    pub fn new(address: usize) -> Self {
        let mut registers = Self([0; 18]);
        registers.set(REG_RIP, address as u64);
        registers
    }

    pub fn get(&self, register: c_int) -> u64 {
        self.0[register as usize] as u64
    }

    pub fn set(&mut self, register: c_int, value: u64) {
        self.0[register as usize] = value as i64;
    }

    /// Whether the instruction that runs next starts with `bytes`.
    pub fn is_at(&self, bytes: &[u8]) -> bool {
        let next = self.get(REG_RIP) as *const u8;
        // SAFETY: code is readable, and no byte is read beyond the first that differs.
        bytes.iter().enumerate().all(|(at, &byte)| unsafe { next.add(at).read_volatile() } == byte)
    }
}

/// A thread in generated code that keeps to the top 128 bytes of its stack, and uses no vector
/// register.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Suspended {
    pub registers: Registers,
    top: [u64; 16],
    /// How many bytes it has pushed.
    depth: u64,
}

impl Suspended {
    pub fn new(registers: Registers) -> Self {
        Self { registers, top: [0; 16], depth: 0 }
    }

    pub fn push(&mut self, word: u64) {
        self.depth += 8;
        self.top[self.top.len() - self.depth as usize / 8] = word;
    }

    /// Runs one instruction, on a `stack` with room for a signal handler.
    pub fn step(&mut self, stack: &mut [u64]) {
        let top = stack.len() - self.top.len();
        stack[top..].copy_from_slice(&self.top);
        let end = stack.as_mut_ptr_range().end as u64;
        self.registers.set(libc::REG_RSP, end - self.depth);
        let mut own: Option<Registers> = None;
        let swap = |now: &mut Registers| {
            match own.take() {
                None => own = Some(std::mem::replace(now, self.registers)),
                Some(own) => self.registers = std::mem::replace(now, own),
            }
            own.is_some()
        };
        single_step(swap, || ());
        self.top.copy_from_slice(&stack[top..]);
        self.depth = end - self.registers.get(libc::REG_RSP);
    }
}

type Hook<'a> = &'a mut dyn FnMut(&mut Registers) -> bool;

thread_local! {
    static HOOK: Cell<*mut c_void> = const { Cell::new(std::ptr::null_mut()) };
}

/// Runs `body`, and calls `between` after each of its instructions until that returns false.
///
/// `between` is a signal handler: it must not need a lock that `body` may hold.
pub fn single_step<T>(
    mut between: impl FnMut(&mut Registers) -> bool,
    body: impl FnOnce() -> T,
) -> T {
    install_handler();
    let mut hook: Hook<'_> = &mut between;
    HOOK.set((&raw mut hook).cast());
    // SAFETY: only the trap flag changes, and the handler is in place.
    unsafe { asm!("pushfq", "or qword ptr [rsp], {}", "popfq", "nop", const TRAP_FLAG) };
    let result: T = body();
    // The next trap finds no hook, and clears the flag.
    HOOK.set(std::ptr::null_mut());
    // SAFETY: it does nothing.
    unsafe { asm!("nop") };
    result
}

pub fn install_handler() {
    static ONCE: Once = Once::new();
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that it says.
    ONCE.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_trap as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        assert_eq!(libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut()), 0);
    });
}

extern "C" fn on_trap(_: c_int, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    if info.si_code == libc::SI_KERNEL {
        // SAFETY: the message is valid for its length.
        unsafe { libc::write(2, RAN_FREED_CODE.as_ptr().cast(), RAN_FREED_CODE.len()) };
        std::process::abort();
    }
    // SAFETY: `gregs` starts with these registers, and a hook outlives its place in `HOOK`.
    let (registers, hook): (&mut Registers, Option<&mut Hook<'_>>) = unsafe {
        (&mut *context.uc_mcontext.gregs.as_mut_ptr().cast(), HOOK.get().cast::<Hook>().as_mut())
    };
    let goes_on: bool = hook.is_some_and(|hook| hook(registers));
    let flags: &mut i64 = &mut registers.0[REG_EFL as usize];
    *flags = if goes_on { *flags | TRAP_FLAG } else { *flags & !TRAP_FLAG };
}
