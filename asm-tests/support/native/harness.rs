//! Code around a site that fills every register beforehand, and saves every register afterwards.

use std::sync::OnceLock;

use fastrand::Rng;
use icpatch::Register::{self, *};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{Form, Kind};

/// Every register that a site can use. `RDI` is last, because it points to the others' values.
pub const GENERAL: [Register; 15] =
    [RAX, RCX, RDX, RBX, RBP, RSI, R8, R9, R10, R11, R12, R13, R14, R15, RDI];
const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub receiver: Register,
    pub key: Register,
    /// The result of a load, the value of a store, or the callee of a call.
    pub data: Register,
    pub scratch: [Register; 2],
    /// Whether `rsp` is 8 from a multiple of 16 at the site.
    pub odd_stack: bool,
    pub keeps_vectors: bool,
    pub tests_tag: bool,
    /// A bit for each of `GENERAL` that the form gives up.
    pub clobbers: u16,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Machine {
    general: [u64; 15],
    vectors: [[u64; 4]; 16],
}

impl Registers {
    pub const USUAL: Self = Self {
        receiver: RDI,
        key: RSI,
        data: RAX,
        scratch: [R10, R11],
        odd_stack: false,
        keeps_vectors: true,
        tests_tag: true,
        clobbers: 0,
    };

    /// Any choice that a site of `kind` accepts.
    pub fn random(kind: Kind, rng: &mut Rng) -> Self {
        let mut all = GENERAL;
        rng.shuffle(&mut all);
        let [receiver, key, other, first, second, ..] = all;
        let data = if kind.is_store() { other } else { [other, receiver, key][rng.usize(..3)] };
        let (odd_stack, keeps_vectors, tests_tag) = (rng.bool(), rng.bool(), rng.u8(..4) > 0);
        let (scratch, clobbers) = ([first, second], if rng.u8(..3) == 0 { rng.u16(..) } else { 0 });
        Self { receiver, key, data, scratch, odd_stack, keeps_vectors, tests_tag, clobbers }
    }

    fn given_up(&self) -> impl Iterator<Item = Register> {
        (0..).zip(GENERAL).filter(|(bit, _)| self.clobbers >> bit & 1 != 0).map(|(_, it)| it)
    }

    pub fn form(&self, kind: Kind) -> Form {
        let Self { receiver, key, data, scratch, .. } = *self;
        let form = match kind {
            Kind::Load => Form::load(receiver, data),
            Kind::Store => Form::store(receiver, data),
            Kind::Address => Form::address(receiver, data),
            Kind::KeyedLoad => Form::keyed_load(receiver, key, data),
            Kind::KeyedStore => Form::keyed_store(receiver, key, data),
            Kind::KeyedAddress => Form::keyed_address(receiver, key, data),
            Kind::WriteAddress => Form::write_address(receiver, data),
            Kind::KeyedWriteAddress => Form::keyed_write_address(receiver, key, data),
            Kind::GlobalWriteAddress => Form::global_write_address(data),
            Kind::Call => Form::call(receiver),
            Kind::WordLoad => Form::word_load(receiver, data),
            Kind::WordCall => Form::word_call(receiver),
            Kind::PairLoad => Form::pair_load(receiver, key, data),
            Kind::PairCall => Form::pair_call(receiver, key),
            Kind::Global => Form::global(data),
            Kind::GlobalAddress => Form::global_address(data),
            Kind::GlobalCall => Form::global_call(),
            _ => Form::invalidation_point(),
        };
        let form = form.scratch(scratch[0], scratch[1]).clobbers(self.given_up());
        let form = if self.tests_tag { form } else { form.without_tag_test() };
        if self.keeps_vectors { form } else { form.clobbers_vectors() }
    }

    /// Runs a site, and checks that it changed no register but its result, its scratch and those
    /// given up.
    ///
    /// # Safety
    /// `code` is a site with these registers inside `enter_and_leave`, and the operands suit it.
    pub unsafe fn run(&self, code: usize, kind: Kind, operands: [u64; 3]) -> u64 {
        let has_result = !kind.is_store() && !kind.is_call() && kind != Kind::InvalidationPoint;
        // SAFETY: the caller's promise.
        unsafe { self.run_giving(code, kind, operands, has_result) }
    }

    /// As `run`, for a caller that knows whether the site writes `data`, as a call's callee is.
    ///
    /// # Safety
    /// As `run`.
    pub unsafe fn run_giving(
        &self,
        code: usize,
        kind: Kind,
        [receiver, key, value]: [u64; 3],
        has_result: bool,
    ) -> u64 {
        const CANARIES: Machine = {
            let mut machine = Machine { general: [0; 15], vectors: [[0; 4]; 16] };
            let mut at = 0;
            while at < 64 {
                machine.general[at % 15] = 0xca9a_0000_0000_0100 + at as u64;
                machine.vectors[at / 4][at % 4] = 0xca9a_0000_0000_0200 + at as u64;
                at += 1;
            }
            machine
        };
        let place = |register| GENERAL.iter().position(|&other| other == register).unwrap();
        let mut before = CANARIES;
        if kind.is_store() {
            before.general[place(self.data)] = value;
        }
        if kind.is_keyed() || matches!(kind, Kind::PairLoad | Kind::PairCall) {
            before.general[place(self.key)] = key;
        }
        before.general[place(self.receiver)] = receiver;
        let mut after = before;
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute::<usize, extern "C" fn(&mut Machine)>(code)(&mut after) };

        let scratch = self
            .scratch
            .into_iter()
            .chain(self.given_up())
            .filter(|_| kind != Kind::InvalidationPoint);
        for clobbered in scratch.chain(has_result.then_some(self.data)) {
            before.general[place(clobbered)] = after.general[place(clobbered)];
        }
        assert_eq!(after.general, before.general, "{kind:?} with {self:?} changed a register");
        if self.keeps_vectors {
            assert_eq!(after.vectors, before.vectors, "{kind:?} with {self:?} changed a vector");
        }
        after.general[place(self.data)]
    }
}

/// The code before a site and after it.
pub fn enter_and_leave(odd_stack: bool) -> &'static [Vec<u8>; 2] {
    static BOTH: OnceLock<[[Vec<u8>; 2]; 2]> = OnceLock::new();
    let both = BOTH.get_or_init(|| [0, 8].map(|padding| [enter(padding), leave(padding)]));
    &both[usize::from(odd_stack)]
}

fn at(base: Register, offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, offset as i64, 1)
}

/// The instructions that load and store the widest vectors here, and each register with its place.
fn vectors() -> (Code, Code, impl Iterator<Item = (Register, MemoryOperand)>) {
    let (load, store, first) = match is_x86_feature_detected!("avx") {
        true => (Code::VEX_Vmovdqu_ymm_ymmm256, Code::VEX_Vmovdqu_ymmm256_ymm, YMM0),
        false => (Code::Movdqu_xmm_xmmm128, Code::Movdqu_xmmm128_xmm, XMM0),
    };
    let start = std::mem::offset_of!(Machine, vectors);
    (load, store, (0..16).map(move |n| (first + n as u32, at(RDI, start + 32 * n))))
}

fn enter(padding: i32) -> Vec<u8> {
    let mut asm = Assembler::new();
    for register in CALLEE_SAVED.into_iter().chain([RDI]) {
        asm.emit(Instruction::with1(Code::Push_r64, register));
    }
    asm.emit(Instruction::with2(Code::Sub_rm64_imm8, RSP, padding));
    let (load, _, vectors) = vectors();
    vectors.for_each(|(register, place)| asm.emit(Instruction::with2(load, register, place)));
    for (number, register) in GENERAL.into_iter().enumerate() {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, register, at(RDI, 8 * number)));
    }
    asm.finish().unwrap().bytes().to_vec()
}

fn leave(padding: i32) -> Vec<u8> {
    let mut asm = Assembler::new();
    asm.emit(Instruction::with2(Code::Add_rm64_imm8, RSP, padding));
    asm.emit(Instruction::with2(Code::Xchg_rm64_r64, at(RSP, 0), RDI));
    for (number, &register) in GENERAL[..14].iter().enumerate() {
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, at(RDI, 8 * number), register));
    }
    asm.emit(Instruction::with1(Code::Pop_rm64, at(RDI, 8 * 14)));
    let (_, store, vectors) = vectors();
    vectors.for_each(|(register, place)| asm.emit(Instruction::with2(store, place, register)));
    if is_x86_feature_detected!("avx") {
        asm.emit(Instruction::with(Code::VEX_Vzeroupper));
    }
    for register in CALLEE_SAVED.into_iter().rev() {
        asm.emit(Instruction::with1(Code::Pop_r64, register));
    }
    asm.emit(Instruction::with(Code::Retnq));
    asm.finish().unwrap().bytes().to_vec()
}
