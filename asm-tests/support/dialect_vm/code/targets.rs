//! The code that call sites call. It is all alike, and notes where it is and what it finds.

use icpatch::Register::{RAX, RCX, RIP, RSP};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{Error, Sites};

use crate::dialect_vm::Rig;
use crate::{Distance, OwnMemory, TestMode};

const SLOT: usize = 128;
const SLOTS: usize = 16;

/// What the last target to run found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    pub address: usize,
    pub rsp: u64,
    pub return_address: usize,
    /// The two words above the return address.
    pub arguments: [u64; 2],
}

impl<M: TestMode> Rig<M> {
    /// Fills `Vm::arrival`, and changes no register.
    fn target_code(&self) -> Vec<u8> {
        let (mut asm, log) = (Assembler::new(), self.host().arrival.as_ptr() as u64);
        let at = |base, word: i64| MemoryOperand::with_base_displ_size(base, 8 * word, 1);
        let start = asm.label();
        asm.bind(start);
        asm.emit(Instruction::with1(Code::Push_r64, RAX));
        asm.emit(Instruction::with1(Code::Push_r64, RCX));
        asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, log));
        asm.emit_to(Instruction::with2(Code::Lea_r64_m, RCX, at(RIP, 0)), start);
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, at(RAX, 0), RCX));
        let stack =
            [(Code::Lea_r64_m, 2)].into_iter().chain((2..5).map(|n| (Code::Mov_r64_rm64, n)));
        for (word, (code, depth)) in (1..).zip(stack) {
            asm.emit(Instruction::with2(code, RCX, at(RSP, depth)));
            asm.emit(Instruction::with2(Code::Mov_rm64_r64, at(RAX, word), RCX));
        }
        asm.emit(Instruction::with1(Code::Pop_r64, RCX));
        asm.emit(Instruction::with1(Code::Pop_r64, RAX));
        asm.emit(Instruction::with(Code::Retnq));
        asm.finish().unwrap().bytes().to_vec()
    }

    fn map_own_memory(&self) -> Result<(), Error> {
        let (mut code, anchor) = (self.target_code(), self.anchor()?);
        code.resize(SLOT, 0xCC);
        for distance in [Distance::Near, Distance::Far] {
            let memory = OwnMemory::new(SLOT * SLOTS, anchor, distance);
            memory.write(memory.address(), &code.repeat(SLOTS));
            self.targets.borrow_mut().own.push(memory);
        }
        Ok(())
    }

    /// Code that no function has: in the VM's own memory, or else in the cache's.
    pub(crate) fn new_machine_code(&self, own_memory: Option<Distance>) -> Result<usize, Error> {
        if self.targets.borrow().own.is_empty() {
            self.map_own_memory()?;
        }
        let targets = &mut *self.targets.borrow_mut();
        let Some(distance) = own_memory else {
            targets.installed.push(self.install(self.target_code(), Sites::new("callee"))?);
            return Ok(targets.installed[targets.installed.len() - 1].address());
        };
        loop {
            targets.next_slot = (targets.next_slot + 1) % SLOTS;
            let address = targets.own[distance as usize].address() + targets.next_slot * SLOT;
            if !self.heap().code.contains(&address) {
                return Ok(address);
            }
        }
    }

    /// Frees code that has been replaced, if it is in the cache's memory. Says whether it was.
    pub fn free_code(&self, address: usize) -> bool {
        let installed = &mut self.targets.borrow_mut().installed;
        let function = installed.extract_if(.., |it| it.address() == address).next();
        // SAFETY: a target calls nothing, so no frame is in it.
        function.map(|function| unsafe { self.free(&function) }.unwrap()).is_some()
    }

    /// What the last target found, unless none has run since this was last asked.
    pub fn take_arrival(&self) -> Option<Arrival> {
        let take = |word: &std::sync::atomic::AtomicU64| {
            word.swap(0, std::sync::atomic::Ordering::Relaxed)
        };
        let [address, rsp, return_address, arguments @ ..] =
            self.host().arrival.each_ref().map(take);
        let [address, return_address] = [address, return_address].map(|it| it as usize);
        (address != 0).then_some(Arrival { address, rsp, return_address, arguments })
    }
}
