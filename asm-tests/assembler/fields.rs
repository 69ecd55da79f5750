//! Each type of field, run before and after a patch, and at the ends of its range.

use expect_test::expect_file;
use icpatch::Reason::OutOfRange;
use icpatch::Register::{self, *};
use icpatch::asm::{Assembler, Disp32, Imm32, Imm64, Rel32};
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use test_support::{GENERAL, OwnMemory};

use crate::{build, call, spaces};

const MIN: i64 = i32::MIN as i64;
const MAX: i64 = i32::MAX as i64;

#[test]
fn an_imm32_that_is_not_extended_takes_signed_and_unsigned_values() {
    for space in spaces() {
        let (function, field) = build(&space, |asm| {
            asm.patchable::<Imm32>(Instruction::with2(Code::Mov_r32_imm32, EAX, 1))
        });
        assert_eq!(call(&function, 0), 1);
        for value in [0, -1, MIN, MAX + 1, u32::MAX.into(), 42] {
            space.patch(&function, field, value).unwrap();
            assert_eq!(call(&function, 0), u64::from(value as u32));
        }
        for value in [MIN - 1, 1 << 32, i64::MIN, i64::MAX] {
            assert_eq!(space.patch(&function, field, value), Err(OutOfRange));
            assert_eq!(call(&function, 0), 42);
        }
    }
}

#[test]
fn a_sign_extended_imm32_refuses_what_extension_would_change() {
    for space in spaces() {
        let (function, field) = build(&space, |asm| {
            asm.patchable::<Imm32>(Instruction::with2(Code::Mov_rm64_imm32, RAX, -2))
        });
        assert_eq!(call(&function, 0) as i64, -2);
        for value in [MIN, MAX] {
            space.patch(&function, field, value).unwrap();
            assert_eq!(call(&function, 0) as i64, value);
        }
        for value in [MIN - 1, MAX + 1, u32::MAX.into()] {
            assert_eq!(space.patch(&function, field, value), Err(OutOfRange));
        }
        assert_eq!(call(&function, 0) as i64, MAX);
    }
}

#[test]
fn an_imm64_takes_every_word_at_every_alignment_and_across_a_page() {
    for space in spaces() {
        for padding in 4096 - 12..4096 {
            let (function, field) = build(&space, |asm| {
                asm.align(4096);
                asm.bytes(&vec![0x90; padding]);
                asm.patchable::<Imm64>(Instruction::with2(Code::Mov_r64_imm64, RAX, 1u64))
            });
            assert_eq!((function.address() % 4096, call(&function, 0)), (0, 1));
            for value in [u64::MAX, 0, 0x0123_4567_89ab_cdef] {
                space.patch(&function, field, value).unwrap();
                assert_eq!(call(&function, 0), value);
            }
        }
    }
}

#[test]
fn a_disp32_is_wide_even_if_it_starts_at_zero_whatever_its_base() {
    let words: Vec<u64> = (1000..1200).collect();
    let middle = &raw const words[100] as u64;
    for space in spaces() {
        for base in GENERAL.into_iter().filter(|&base| base != RAX) {
            let (function, field) = build(&space, |asm| {
                asm.emit(Instruction::with1(Code::Push_r64, base));
                asm.emit(Instruction::with2(Code::Mov_r64_rm64, base, RDI));
                let load =
                    Instruction::with2(Code::Mov_r64_rm64, RAX, MemoryOperand::with_base(base));
                let field = asm.patchable::<Disp32>(load);
                asm.emit(Instruction::with1(Code::Pop_r64, base));
                field
            });
            assert_eq!(call(&function, middle), 1100);
            for slot in [1, 99, -100] {
                space.patch(&function, field, 8 * slot).unwrap();
                assert_eq!(call(&function, middle) as i64, 1100 + slot, "{base:?}");
            }
        }
    }
}

#[test]
fn a_disp32_takes_exactly_the_range_of_an_i32_in_every_form_of_address() {
    let indexed = |base: Register| MemoryOperand::with_base_index_scale(base, RDI, 2);
    let forms = [(MemoryOperand::with_base(RDI), 5), (indexed(RDI), 15), (indexed(None), 10)];
    for space in spaces() {
        for (operand, start) in forms {
            let (function, field) = build(&space, |asm| {
                asm.patchable::<Disp32>(Instruction::with2(Code::Lea_r64_m, RAX, operand))
            });
            for value in [MIN, MAX] {
                space.patch(&function, field, value).unwrap();
                assert_eq!(call(&function, 5) as i64, start + value);
            }
            for value in [MIN - 1, MAX + 1] {
                assert_eq!(space.patch(&function, field, value), Err(OutOfRange));
            }
        }
    }
}

#[test]
fn the_field_is_the_operand_that_was_asked_for_when_an_instruction_has_two() {
    let store = || Instruction::with2(Code::Mov_rm64_imm32, MemoryOperand::with_base(RDI), 7);
    for space in spaces() {
        let (by_value, value) = build(&space, |asm| asm.patchable::<Imm32>(store()));
        let (by_place, place) = build(&space, |asm| asm.patchable::<Disp32>(store()));
        space.patch(&by_value, value, 9).unwrap();
        space.patch(&by_place, place, 8).unwrap();
        let mut words = [0u64; 2];
        call(&by_value, words.as_mut_ptr() as u64);
        call(&by_place, words.as_mut_ptr() as u64);
        assert_eq!(words, [9, 7]);
    }
}

#[test]
fn a_branch_is_retargeted_within_its_function_and_to_another() {
    for space in spaces() {
        let constant = |asm: &mut Assembler, value: i32| {
            asm.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, value));
            asm.emit(Instruction::with(Code::Retnq));
        };
        let (other, ()) = build(&space, |asm| constant(asm, 3));
        let (function, (field, second)) = build(&space, |asm| {
            let first = asm.label();
            asm.emit(Instruction::with2(Code::Test_rm64_r64, RDI, RDI));
            let field = asm.patchable_branch(Code::Jne_rel32_64, first);
            constant(asm, 0);
            asm.bind(first);
            constant(asm, 1);
            let second = asm.offset();
            constant(asm, 2);
            (field, second)
        });
        assert_eq!([call(&function, 0), call(&function, 1)], [0, 1]);
        for (target, value) in [(function.address() + second, 2), (other.address(), 3)] {
            space.patch(&function, field, target).unwrap();
            assert_eq!([call(&function, 0), call(&function, 1)], [0, value]);
        }
    }
}

#[test]
fn a_rip_relative_operand_reaches_both_limits_and_no_further() {
    for space in spaces() {
        let (anchor, ()) = build(&space, |_| ());
        let (function, (field, length)) = build(&space, |asm| {
            let operand = MemoryOperand::with_base_displ(RIP, anchor.address() as i64);
            (
                asm.patchable::<Rel32>(Instruction::with2(Code::Lea_r64_m, RAX, operand)),
                asm.offset(),
            )
        });
        assert_eq!(call(&function, 0), anchor.address() as u64);
        let from_end =
            |distance: i64| (function.address() + length).wrapping_add(distance as usize);
        for (limit, beyond) in [(MAX, MAX + 1), (MIN, MIN - 1)] {
            space.patch(&function, field, from_end(limit)).unwrap();
            assert_eq!(space.patch(&function, field, from_end(beyond)), Err(OutOfRange));
            assert_eq!(call(&function, 0), from_end(limit) as u64);
        }
    }
}

#[test]
fn a_rip_relative_operand_is_measured_from_after_an_immediate() {
    for space in spaces() {
        let (function, (field, other)) = build(&space, |asm| {
            let word = asm.label();
            let operand = MemoryOperand::with_base(RIP);
            asm.emit_to(Instruction::with3(Code::Imul_r64_rm64_imm32, RCX, operand, 100), word);
            let (anchor, ()) = build(&space, |asm| asm.bytes(&4u64.to_le_bytes()));
            let operand = MemoryOperand::with_base_displ(RIP, anchor.address() as i64);
            let field = asm.patchable::<Rel32>(Instruction::with3(
                Code::Imul_r64_rm64_imm32,
                RAX,
                operand,
                10,
            ));
            asm.emit(Instruction::with2(Code::Add_r64_rm64, RAX, RCX));
            asm.emit(Instruction::with(Code::Retnq));
            asm.bind(word);
            asm.bytes(&[3u64, 5].map(u64::to_le_bytes).concat());
            (field, asm.offset() - 8)
        });
        assert_eq!(call(&function, 0), 340);
        space.patch(&function, field, function.address() + other).unwrap();
        assert_eq!(call(&function, 0), 350);
    }
}

#[test]
fn a_jump_runs_at_the_limit_of_its_reach() {
    let mut taken = 0;
    for space in spaces() {
        let (function, field) = build(&space, |asm| {
            let next = asm.label();
            let field = asm.patchable_branch(Code::Jmp_rel32_64, next);
            asm.bind(next);
            field
        });
        for limit in [MIN, MAX] {
            let target = (function.address() + 5).wrapping_add(limit as usize);
            space.patch(&function, field, target).unwrap();
            let bytes = space.listing(&function).unwrap().lines()[0].bytes().to_vec();
            assert_eq!(bytes[1..], (limit as i32).to_le_bytes());
            // Something else may be mapped there.
            if let Some(memory) = OwnMemory::at_one_of(8192, [target]) {
                memory.write(target, &[0x48, 0x8d, 0x47, 0x01, 0xc3]); // lea rax, [rdi + 1]; ret
                assert_eq!(call(&function, 41), 42);
                taken += 1;
            }
        }
    }
    assert!(taken > 0);
}

#[test]
fn labels_work_forwards_and_backwards_in_short_and_long_branches() {
    for (skip, repeat) in
        [(Code::Je_rel8_64, Code::Jne_rel8_64), (Code::Je_rel32_64, Code::Jne_rel32_64)]
    {
        let [space, _] = spaces();
        let (sum, ()) = build(&space, |asm| {
            let [again, done] = [asm.label(), asm.label()];
            asm.emit(Instruction::with2(Code::Xor_r32_rm32, EAX, EAX));
            asm.emit(Instruction::with2(Code::Test_rm64_r64, RDI, RDI));
            asm.branch(skip, done);
            asm.align(32);
            asm.bind(again);
            asm.emit(Instruction::with2(Code::Add_r64_rm64, RAX, RDI));
            asm.emit(Instruction::with1(Code::Dec_rm64, RDI));
            asm.branch(repeat, again);
            asm.bind(done);
        });
        assert_eq!([call(&sum, 0), call(&sum, 100)], [0, 5050]);
    }
}

#[test]
fn padding_of_every_length_runs_and_changes_nothing() {
    let [space, _] = spaces();
    for used in 0..32 {
        let (function, ()) = build(&space, |asm| {
            asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, RDI));
            asm.bytes(&vec![0x90; used]);
            asm.align(32);
            assert_eq!(asm.offset() % 32, 0);
        });
        assert_eq!((function.address() % 32, call(&function, 7)), (0, 7));
    }
}

#[test]
fn a_listing_shows_the_live_bytes_with_each_field_marked() {
    for space in spaces() {
        let (function, (narrow, wide, place, jump)) = build(&space, |asm| {
            let (end, word) = (asm.label(), MemoryOperand::with_base(R12));
            let fields = (
                asm.patchable::<Imm32>(Instruction::with2(Code::Cmp_rm32_imm32, word, 1)),
                asm.patchable::<Imm64>(Instruction::with2(Code::Mov_r64_imm64, RCX, 2u64)),
                asm.patchable::<Disp32>(Instruction::with2(Code::Mov_r64_rm64, RAX, word)),
                asm.patchable_branch(Code::Jne_rel32_64, end),
            );
            asm.emit(Instruction::with2(Code::Add_rm64_imm32, RAX, 3));
            asm.bind(end);
            fields
        });
        expect_file!["golden/before.txt"].assert_eq(&space.listing(&function).unwrap().to_string());

        space.patch(&function, narrow, -1).unwrap();
        space.patch(&function, wide, 0x1122_3344_5566_7788).unwrap();
        space.patch(&function, place, 0x180).unwrap();
        space.patch(&function, jump, function.address()).unwrap();
        let listing = space.listing(&function).unwrap();
        expect_file!["golden/after.txt"].assert_eq(&listing.to_string());

        let line = &listing.lines()[1];
        assert_eq!(listing.address(), function.address());
        assert_eq!((line.offset(), line.bytes().len(), line.patchable()), (8, 10, Some(2..10)));
    }
}
