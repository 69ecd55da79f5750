//! The code around call sites and invalidation points, and what is checked each time that they run.

use icpatch::Register::{R8, R10, R11, RAX, RBP, RCX, RDX, RSP};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{Name, Position, Sites, Template};

use crate::TestMode;
use crate::dialect_vm::{Embedding, FunctionId, Rig, Site};

const STACK_ARGUMENT: i32 = 0x5eed;

/// A call with two arguments on the stack, of which one is the other's address.
///
/// ```text
///     push  STACK_ARGUMENT
///     push  rsp
///     <site>                   ; or a call of the site, if it is a tail call
///     lea   rsp, [rsp + 16]
///     <rest>
/// ```
pub(super) fn emit_call(
    asm: &mut Assembler,
    is_tail: bool,
    mut site: impl FnMut(&mut Assembler),
    rest: &[u8],
) {
    let inner = asm.label();
    asm.emit(Instruction::with1(Code::Pushq_imm32, STACK_ARGUMENT));
    asm.emit(Instruction::with1(Code::Push_r64, RSP));
    if is_tail {
        asm.branch(Code::Call_rel32_64, inner)
    } else {
        site(asm)
    }
    asm.emit(Instruction::with2(Code::Lea_r64_m, RSP, MemoryOperand::with_base_displ(RSP, 16)));
    asm.bytes(rest);
    asm.bind(inner);
    if is_tail {
        site(asm);
        asm.emit(Instruction::with(Code::Int3));
    }
}

/// A slow path that hands its arguments, the site's id and `path` to `handler`, and jumps to the
/// target that comes back.
pub(super) fn emit_resolver(asm: &mut Assembler, handler: u64, path: u64) {
    asm.emit(Instruction::with1(Code::Push_r64, RBP));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RBP, RSP));
    asm.emit(Instruction::with2(Code::And_rm64_imm8, RSP, -16));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RCX, R10));
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, R8, path));
    asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, handler));
    asm.emit(Instruction::with1(Code::Call_rm64, RAX));
    asm.emit(Instruction::with(Code::Leaveq));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, R11, RAX));
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, RDX));
    asm.emit(Instruction::with1(Code::Jmp_rm64, R11));
}

impl<M: TestMode> Rig<M> {
    /// An invalidation point and `rest`. Its exit notes an arrival, and goes on after the point.
    pub(super) fn emit_point(
        &self,
        (asm, sites): (&mut Assembler, &mut Sites<M>),
        template: &Template<M>,
        name: Name,
        rest: &[u8],
    ) {
        let (number, done) = (sites.emit(asm, template, name, Position::default()), asm.label());
        asm.bind(done);
        asm.bytes(rest);
        sites.set_slow_path(number, asm.offset());
        asm.emit(Instruction::with1(Code::Push_r64, RAX));
        asm.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, self.host().arrival.as_ptr() as u64));
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, MemoryOperand::with_base(RAX), RAX));
        asm.emit(Instruction::with1(Code::Pop_r64, RAX));
        asm.branch(Code::Jmp_rel32_64, done);
    }

    /// Runs an invalidation point, and says whether it left by its exit.
    pub fn fires(&self, point: &Site) -> bool {
        self.run(point, [0; 3]);
        self.take_arrival().is_some()
    }

    /// Runs a call site, and checks that it reaches `function` as a direct call would. Says whether
    /// the call returned straight to the end of the site.
    #[track_caller]
    pub(crate) fn call_code(&self, site: &Site, words: [u64; 2], function: FunctionId) -> bool {
        let callee = self.run(site, [words[0], words[1], 0]);
        let (found, target) = (self.take_arrival().expect("a call"), self.heap().target(function));
        let context = || format!("{} {site:?} {words:x?} {found:x?}", self.dialect.name);
        assert_eq!(found.address, target.address(), "{}", context());
        assert!(!site.style.has_callee || callee == target.callee(), "{callee:x} {}", context());
        let returns = self.return_addresses(site.id()).unwrap();
        if site.embedding == Embedding::Stub {
            assert_eq!((returns, found.rsp % 16), (None, 8), "{}", context());
            return false;
        }
        assert_eq!(found.arguments, [found.rsp + 16, STACK_ARGUMENT as u64], "{}", context());
        assert_eq!(returns.is_none(), site.style.is_tail, "{}", context());
        assert!(returns.is_none_or(|it| it.contains(&found.return_address)), "{}", context());
        returns.is_some_and(|it| it[0] == found.return_address)
    }
}
