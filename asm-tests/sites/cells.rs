//! A data cell's inline case, tested by machine code in both of the documented forms.

use icpatch::Register::{EAX, RAX, RCX, RDI, RSI};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{CodeSpace, DataCell, Error, Form, Kind, Options, Register, Strategy, Width};
use test_support::dialect_vm::*;
use test_support::eager;

/// What the test code returns where a VM's would call the cache.
const SLOW: u64 = 0x510;

fn at(base: Register, offset: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset.into())
}

/// `fn(object, cell) -> value`, for a dialect with untagged receivers.
fn inline_test(dialect: Dialect, packed: bool) -> Assembler {
    let mut asm = Assembler::new();
    let (slow, map) = (asm.label(), at(RDI, dialect.map_offset as i32));
    if packed {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, at(RSI, DataCell::INLINE)));
        asm.emit(Instruction::with2(Code::Cmp_r32_rm32, EAX, map));
        asm.branch(Code::Jne_rel8_64, slow);
        asm.emit(Instruction::with2(Code::Shr_rm64_imm8, RAX, 32));
    } else {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, at(RSI, DataCell::RECORD)));
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RCX, at(RAX, DataCell::RECORD_MAP)));
        asm.emit(match dialect.map_width {
            Width::Bits32 => Instruction::with2(Code::Cmp_r32_rm32, Register::ECX, map),
            _ => Instruction::with2(Code::Cmp_r64_rm64, RCX, map),
        });
        asm.branch(Code::Jne_rel8_64, slow);
        asm.emit(Instruction::with2(Code::Mov_r32_rm32, EAX, at(RAX, DataCell::RECORD_SLOT)));
    }
    let mut scale = 1;
    if dialect.in_object == 0 {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RDI, at(RDI, 16)));
        scale = 8;
    }
    let slot = MemoryOperand::with_base_index_scale(RDI, RAX, scale);
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, slot));
    asm.emit(Instruction::with(Code::Retnq));
    asm.bind(slow);
    asm.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, SLOW));
    asm.emit(Instruction::with(Code::Retnq));
    asm
}

#[test]
fn generated_code_hits_on_a_cells_inline_case_for_as_long_as_it_is_true() {
    let wide = Dialect { map_width: Width::Bits64, ..PLAIN };
    let outside = Dialect { in_object: 0, ..PLAIN };
    let space = CodeSpace::new(Options::new().code_limit(1 << 20)).unwrap();
    for (dialect, packed) in [(PLAIN, true), (PLAIN, false), (wide, false), (outside, true)] {
        let options = Options::new().strategy(Strategy::Data).policy(eager());
        let rig: Rig = Rig::listening(dialect, options);
        let site = rig.site(Embedding::Cell, Kind::Load, X);
        let code = space.install(inline_test(dialect, packed).finish().unwrap(), "test").unwrap();
        // SAFETY: the code has this type, and is given live objects and a live cell.
        let code: extern "C" fn(u64, *const DataCell) -> u64 = unsafe { code.as_fn() };
        let objects = [1, 2].map(|position| rig.object_with_x_at(position, 10 * position as u64));
        let child = rig.child(rig.object_with_x_at(3, 30), &[]);
        let inline =
            || [objects[0], objects[1], child].map(|it| code(rig.heap().receiver(it), site.cell));

        assert_eq!(inline(), [SLOW; 3]);
        assert_eq!(rig.get(&site, child), 30);
        assert_eq!(inline(), [SLOW; 3], "an inherited field is no inline case");
        assert_eq!(objects.map(|object| rig.get(&site, object)), [10, 20]);
        assert_eq!(inline(), [10, SLOW, SLOW]);

        rig.collect(&Collection::moving_everything());
        assert_eq!(inline(), [10, SLOW, SLOW]);
        let map = rig.heap().map(objects[0]);
        rig.invalidate_map(map).unwrap();
        assert_eq!(inline(), [SLOW, 20, SLOW]);
        rig.clear(site.id()).unwrap();
        assert_eq!(inline(), [SLOW; 3]);
    }
}

#[test]
fn under_the_data_strategy_there_are_cells_and_nothing_else() {
    let rig: Rig = Rig::listening(V8, Options::new().strategy(Strategy::Data).policy(eager()));
    assert!(matches!(rig.template(Form::load(RDI, RAX)), Err(Error::NoExecutableMemory)));
    assert!(matches!(rig.anchor(), Err(Error::NoExecutableMemory)));
    let site = rig.site(Embedding::Cell, Kind::Load, X);
    rig.walk_through_states(&site, &rig.mixed_subjects(Kind::Load));
    assert_eq!(rig.runtime_stats().code_bytes(), 0);
    assert!(rig.site_listing(site.id()).unwrap().lines().is_empty());
    assert!(rig.stub_listing(site.id()).unwrap().is_none());
}
