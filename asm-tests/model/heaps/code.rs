//! Sites in machine code, and the code that they call.

use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use icpatch::Register::{RIP, RSP};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{Cache, Function, Kind, Name, Position, Room, SiteId, Sites};
use test_support::{Distance, OwnMemory, Registers, TestMode, enter_and_leave};

use super::host::{Vm, is_global};

/// Sites share their cases, so all those of one role have the same registers: loads, stores, and calls.
pub struct Conventions {
    registers: [Registers; 3],
    _far: OwnMemory,
}

pub struct Site {
    function: Function,
    registers: Registers,
    pub calls_accessors: bool,
    pub has_barrier: bool,
    _memory: Option<OwnMemory>,
}

fn role(kind: Kind) -> usize {
    if kind.is_call() { 2 } else { kind.is_store().into() }
}

/// Fills `Vm::called`, which is at `log`. A getter returns its word, and a call's target notes its own address.
fn callee(
    role: usize,
    Registers { receiver, data, scratch: [s0, s1], .. }: Registers,
    log: u64,
) -> Vec<u8> {
    let at = |base, word: i64| MemoryOperand::with_base_displ_size(base, 8 * word, 1);
    let mut asm = Assembler::new();
    let start = asm.label();
    asm.bind(start);
    if role == 2 {
        asm.emit_to(Instruction::with2(Code::Lea_r64_m, s0, at(RIP, 0)), start);
    }
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, s1, log));
    for (word, register) in (0..).zip([s0, receiver, data]).take(if role == 1 { 3 } else { 2 }) {
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, at(s1, word), register));
    }
    if role == 0 {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, data, s0));
    }
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, s0, at(RSP, 0)));
    asm.emit(Instruction::with2(Code::Mov_rm64_r64, at(s1, 3), s0));
    asm.emit(Instruction::with(Code::Retnq));
    asm.finish().unwrap().bytes().to_vec()
}

impl Conventions {
    pub fn new<M: TestMode, const LAYOUT: usize>(
        cache: &Cache<Vm<LAYOUT>, M>,
        rng: &mut Rng,
    ) -> Self {
        let (vm, registers) = (
            cache.host(),
            [Kind::Load, Kind::Store, Kind::Call].map(|it| Registers::random(it, rng)),
        );
        let code = [0, 1, 2].map(|role| callee(role, registers[role], vm.called.as_ptr() as u64));
        let near = code
            .each_ref()
            .map(|it| cache.install(it.clone(), Sites::new("callee")).unwrap().address());
        let far = OwnMemory::new(4096, near[0], Distance::Far);
        for role in 0..3 {
            far.write(far.address() + 256 * role, &code[role]);
            vm.code[role][0].store(near[role], Relaxed);
            vm.code[role][1].store(far.address() + 256 * role, Relaxed);
        }
        Self { registers, _far: far }
    }

    pub fn site<M: TestMode, const LAYOUT: usize>(
        &self,
        cache: &Cache<Vm<LAYOUT>, M>,
        (kind, name): (Kind, Name),
        rng: &mut Rng,
    ) -> Site {
        use Room::*;
        let registers = self.registers[role(kind)];
        let (calls_accessors, has_barrier) = (!kind.is_call() && rng.u8(..5) > 0, rng.bool());
        let rooms: [&[Room]; 7] = [
            &[],
            &[],
            &[Any],
            &[Any, Accessor],
            &[Any, Accessor, SecondGuard],
            &[Version],
            &[Narrow, Transition, Inherited],
        ];
        let rooms =
            rng.choice(rooms).unwrap().iter().filter(|&&it| it != Accessor || calls_accessors);
        let mut form = rooms.fold(registers.form(kind), |form, &room| form.room_for(room));
        form = if kind.is_call() { form.callee(registers.data) } else { form };
        form = if calls_accessors { form.calls_accessors() } else { form };
        form = if has_barrier { form } else { form.without_write_barrier() };

        let ([enter, leave], mut asm, mut sites) =
            (enter_and_leave(registers.odd_stack), Assembler::new(), Sites::new("f"));
        asm.bytes(enter);
        sites.emit(&mut asm, &cache.template(form).unwrap(), name, Position::new(3, 7));
        asm.bytes(leave);
        let code = asm.finish().unwrap();
        let size = code.bytes().len() + sites.tail_size();
        let anchor = cache.host().code[0][0].load(Relaxed);
        let memory = (rng.u8(..5) == 0).then(|| OwnMemory::new(size, anchor, Distance::Far));
        let function = match &memory {
            None => cache.install(code, sites),
            Some(memory) => {
                memory.write(memory.address(), code.bytes());
                // SAFETY: the writer keeps the memory mapped.
                unsafe {
                    cache.attach(memory.address()..memory.address() + size, sites, memory.clone())
                }
            }
        };
        Site {
            function: function.unwrap(),
            registers,
            calls_accessors,
            has_barrier,
            _memory: memory,
        }
    }
}

impl Site {
    pub fn id(&self) -> SiteId {
        self.function.sites()[0]
    }

    /// Gives the result or the callee, and any target. It checks every register, and where a callee returned to.
    pub fn run<M: TestMode, const LAYOUT: usize>(
        &self,
        cache: &Cache<Vm<LAYOUT>, M>,
        kind: Kind,
        operands: [u64; 3],
    ) -> (u64, usize) {
        // SAFETY: the code is a site with these registers.
        let result = unsafe {
            self.registers.run_giving(self.function.address(), kind, operands, !kind.is_store())
        };
        let called = &cache.host().called;
        if let returned @ 1.. = called[3].load(Relaxed) as usize {
            let returns = cache.return_addresses(self.id()).unwrap().unwrap();
            let found = cache.site_returning_to(returned).unwrap();
            assert!(
                returns.contains(&returned)
                    && (is_global(kind)
                        || kind.is_call()
                        || called[1].load(Relaxed) == operands[0])
            );
            assert_eq!(
                (found.id, found.position, found.end),
                (self.id(), Position::new(3, 7), returns[0])
            );
        }
        (result, if kind.is_call() { called[0].swap(0, Relaxed) as usize } else { 0 })
    }

    pub fn is_routed<M: TestMode, const LAYOUT: usize>(
        &self,
        cache: &Cache<Vm<LAYOUT>, M>,
    ) -> bool {
        // A routine starts by keeping its site's position in the red zone.
        cache
            .stub_listing(self.id())
            .unwrap()
            .is_some_and(|it| it.lines()[0].to_string().contains("[rsp-0x20]"))
    }

    pub fn free<M: TestMode, const LAYOUT: usize>(self, cache: &Cache<Vm<LAYOUT>, M>) {
        // SAFETY: it is not running.
        unsafe { cache.free(&self.function) }.unwrap();
    }
}
