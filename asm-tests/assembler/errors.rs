//! What the assembler refuses, and how it says so.

use icpatch::Register::*;
use icpatch::asm::{self, Assembler, Disp32, Imm32, Imm64, Rel32};
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{CodeSpace, Error, Options, Reason, Strategy};

use crate::{build, call, spaces};

fn refusal<T>(body: impl FnOnce(&mut Assembler) -> T) -> String {
    let mut asm = Assembler::new();
    asm.emit(Instruction::with(Code::Nopd));
    body(&mut asm);
    asm.finish().expect_err("the code was accepted").to_string()
}

#[test]
fn a_label_is_bound_exactly_once_in_its_own_assembler() {
    let unbound = refusal(|asm| {
        let label = asm.label();
        asm.branch(Code::Jmp_rel32_64, label);
    });
    assert_eq!(unbound, "a label is never bound");
    let twice = refusal(|asm| {
        let label = asm.label();
        asm.bind(label);
        asm.bind(label);
    });
    assert_eq!(twice, "a label is bound twice");
    let foreign = Assembler::new().label();
    assert_eq!(refusal(|asm| asm.bind(foreign)), "a label belongs to another assembler");
    let used = refusal(|asm| asm.branch(Code::Jmp_rel32_64, foreign));
    assert_eq!(used, "a label belongs to another assembler");
}

#[test]
fn a_short_branch_reaches_127_bytes_forwards_and_128_back() {
    let forwards = |gap: usize| {
        let mut asm = Assembler::new();
        let label = asm.label();
        asm.branch(Code::Jmp_rel8_64, label);
        asm.bytes(&vec![0xCC; gap]);
        asm.bind(label);
        asm.finish().map(|code| (code.bytes()[1] as i8, code.offset_of(label).unwrap()))
    };
    let backwards = |gap: usize| {
        let mut asm = Assembler::new();
        let label = asm.label();
        asm.bind(label);
        asm.bytes(&vec![0xCC; gap]);
        asm.branch(Code::Jmp_rel8_64, label);
        asm.finish().map(|code| code.bytes()[gap + 1] as i8)
    };
    assert_eq!((forwards(127).unwrap(), backwards(126).unwrap()), ((127, 129), -128));
    assert!(matches!(forwards(128), Err(asm::Error::OutOfReach { offset: 1, .. })));
    assert!(forwards(128).unwrap_err().to_string().ends_with("128 bytes; use its rel32 form"));
    assert!(matches!(backwards(127), Err(asm::Error::OutOfReach { offset: 128, .. })));
}

#[test]
fn a_field_needs_an_operand_of_its_type_and_width() {
    let lacks = |what: &str| format!("the instruction at offset 1 has no {what}");
    let byte = Instruction::with2(Code::Shl_rm64_imm8, RAX, 1).unwrap();
    let narrow = Instruction::with2(Code::Mov_r32_imm32, EAX, 1).unwrap();
    let wide = Instruction::with2(Code::Mov_r64_imm64, RAX, 1u64).unwrap();
    let jump = Instruction::with_branch(Code::Jmp_rel32_64, 0).unwrap();
    let short_jump = Instruction::with_branch(Code::Jrcxz_rel8_64, 0).unwrap();
    let relative = Instruction::with2(Code::Lea_r64_m, RAX, MemoryOperand::with_base(RIP)).unwrap();
    for instruction in [byte, wide, jump, relative] {
        assert_eq!(refusal(|asm| asm.patchable::<Imm32>(instruction)), lacks("imm32"));
    }
    for instruction in [byte, narrow, jump] {
        assert_eq!(refusal(|asm| asm.patchable::<Imm64>(instruction)), lacks("imm64"));
    }
    for instruction in [narrow, jump, relative] {
        assert_eq!(refusal(|asm| asm.patchable::<Disp32>(instruction)), lacks("disp32"));
    }
    for instruction in [narrow, short_jump] {
        assert_eq!(refusal(|asm| asm.patchable::<Rel32>(instruction)), lacks("rel32"));
    }
    let labelled = refusal(|asm| {
        let label = asm.label();
        asm.emit_to(narrow, label);
    });
    assert_eq!(labelled, lacks("relative operand"));
}

#[test]
fn the_first_error_is_kept_with_its_offset() {
    let message = refusal(|asm| {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, EAX, RBX));
        asm.align(3);
    });
    assert!(message.starts_with("cannot encode the instruction at offset 1: "), "{message}");
    let message = refusal(|asm| asm.emit(Instruction::with2(Code::Add_rm64_imm8, RAX, 1000)));
    assert!(message.starts_with("cannot encode the instruction at offset 1: "), "{message}");
    for alignment in [0, 3, 8192] {
        let message = refusal(|asm| asm.align(alignment));
        assert_eq!(message, format!("cannot align code to {alignment} bytes"));
    }
}

#[test]
fn an_absolute_target_is_resolved_at_installation_or_refused_there() {
    for space in spaces() {
        let (identity, ()) =
            build(&space, |asm| asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, RDI)));
        let jump_to = |target: usize| {
            let mut asm = Assembler::new();
            asm.emit(Instruction::with_branch(Code::Jmp_rel32_64, target as u64));
            space.install(asm.finish().unwrap(), "jump")
        };
        let (from, target) = (identity.address() + 16 + 5, identity.address() - (4 << 30));
        let far = jump_to(target).unwrap_err();
        assert!(matches!(far, Error::Assemble(asm::Error::OutOfReach { .. })), "{far:?}");
        let message = format!(
            "the operand at offset 1 cannot reach {target:#x} from {from:#x}: the limit is 2 GiB; \
             load the address into a register with `mov r64, imm64`, and go through that"
        );
        assert_eq!(far.to_string(), message);
        let near = jump_to(identity.address()).unwrap();
        assert_eq!(call(&near, 8), 8);
        assert_eq!(near.address(), identity.address() + 16, "the refused code's room was kept");
    }
}

#[test]
fn a_code_space_needs_executable_memory_and_a_sane_limit() {
    let data = CodeSpace::new(Options::new().strategy(Strategy::Data));
    assert!(matches!(data, Err(Error::NoExecutableMemory)));
    for limit in [0, 1023, 2 << 30, usize::MAX] {
        let space = CodeSpace::new(Options::new().code_limit(limit));
        assert!(matches!(space, Err(Error::InvalidOptions(_))), "{limit}");
    }
    let space = CodeSpace::new(Options::new().code_limit(1024)).unwrap();
    let too_big = space.install(vec![0xC3; 1025], "big");
    assert!(matches!(too_big, Err(Error::NotPlaced(Reason::CodeSpaceFull))));
    assert_eq!(space.install(vec![0xC3; 1024], "fits").unwrap().size(), 1024);
}
