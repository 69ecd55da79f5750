//! What a patch checks, batches of patches, and their log.

use icpatch::Register::EAX;
use icpatch::asm::{Field, Imm32};
use icpatch::iced_x86::{Code, Instruction};
use icpatch::trace::Ring;
use icpatch::{Batch, CodeSpace, Error, EventKind, Function, Options, Reason};
use test_support::{STRATEGIES, overwrite};

use crate::{build, call, spaces};

/// `mov eax, value; ret`
fn constant(space: &CodeSpace, value: i32) -> (Function, Field<Imm32>) {
    build(space, |asm| asm.patchable(Instruction::with2(Code::Mov_r32_imm32, EAX, value)))
}

#[test]
fn a_patch_is_refused_while_any_byte_of_its_instruction_is_not_as_written() {
    for space in spaces() {
        let (function, field) = constant(&space, 1);
        for (offset, value) in (0..5).zip(2..) {
            // SAFETY: the function is not running.
            let set = |byte: u8| unsafe { overwrite(function.address() + offset, byte) };
            let original = set(0xCC);
            assert_eq!(space.patch(&function, field, 99), Err(Reason::UnexpectedBytes));
            assert_eq!(set(original), 0xCC);
            assert_eq!(call(&function, 0), value as u64 - 1);
            space.patch(&function, field, value).unwrap();
            assert_eq!(call(&function, 0), value as u64);
        }
    }
}

#[test]
fn a_field_patches_only_its_own_code() {
    let [space, other_space] = spaces();
    let ((first, field), (second, _)) = (constant(&space, 1), constant(&space, 2));
    let (third, _) = constant(&other_space, 3);
    assert_eq!(space.patch(&second, field, 9), Err(Reason::Gone));
    assert_eq!(other_space.patch(&first, field, 9), Err(Reason::Gone));
    assert_eq!([&first, &second, &third].map(|function| call(function, 0)), [1, 2, 3]);
}

#[test]
fn two_installations_of_the_same_code_are_patched_apart() {
    for space in spaces() {
        let mut asm = icpatch::asm::Assembler::new();
        let field = asm.patchable::<Imm32>(Instruction::with2(Code::Mov_r32_imm32, EAX, 1));
        asm.emit(Instruction::with(Code::Retnq));
        let code = asm.finish().unwrap();
        let [first, second] = [(); 2].map(|()| space.install(code.clone(), "twin").unwrap());
        space.patch(&second, field, 2).unwrap();
        assert_eq!([call(&first, 0), call(&second, 0)], [1, 2]);
    }
}

#[test]
fn freed_code_becomes_traps_and_its_handle_cannot_touch_what_takes_its_place() {
    for space in spaces() {
        let (old, field) = constant(&space, 1);
        // SAFETY: the function is not running, and its memory stays mapped.
        let bytes = unsafe {
            space.free(&old).unwrap();
            *(old.address() as *const [u8; 6])
        };
        assert_eq!(bytes, [0xCC; 6]);
        let (new, _) = constant(&space, 2);
        assert_eq!(new.address(), old.address());
        assert_eq!(space.patch(&old, field, 9), Err(Reason::Gone));
        assert!(matches!(space.listing(&old), Err(Error::Gone)));
        // SAFETY: the handle is dead, so this frees nothing.
        assert!(matches!(unsafe { space.free(&old) }, Err(Error::Gone)));
        assert_eq!(call(&new, 0), 2);
    }
}

#[test]
fn a_batch_does_what_it_can_in_order_and_logs_each_outcome() {
    for strategy in STRATEGIES {
        let log = Ring::new(100);
        let space = CodeSpace::new(Options::new().strategy(strategy).sink(log.clone())).unwrap();
        let (first, a) = constant(&space, 1);
        space.install(vec![0xC3; 100_000], "between").unwrap();
        let [(second, b), (third, c)] = [2, 3].map(|value| constant(&space, value));
        // SAFETY: the function is not running.
        let opcode = unsafe { overwrite(third.address(), 0xCC) };
        log.take();

        let mut batch = Batch::new();
        batch.set(&second, b, 20).set(&first, a, 1 << 40).set(&third, c, 30).set(&first, a, 10);
        batch.set(&second, b, 21);
        let outcomes = space.apply(&batch);
        let refused = [Reason::OutOfRange, Reason::UnexpectedBytes].map(Err);
        assert_eq!(outcomes, [Ok(()), refused[0], refused[1], Ok(()), Ok(())]);
        // SAFETY: as above.
        unsafe { overwrite(third.address(), opcode) };
        assert_eq!([&first, &second, &third].map(|function| call(function, 0)), [10, 21, 3]);

        space.patch(&second, b, 22).unwrap();
        let logged = log.take().into_iter().map(|event| match event.kind {
            EventKind::Rewrite { address, failure, .. } => (address, failure),
            other => panic!("{other:?}"),
        });
        let fields = [&second, &first, &third, &first, &second, &second].map(|f| f.address() + 1);
        let failures = outcomes.into_iter().map(Result::err).chain([None]);
        assert_eq!(
            logged.collect::<Vec<_>>(),
            fields.into_iter().zip(failures).collect::<Vec<_>>()
        );
        assert_eq!(space.apply(&Batch::new()), []);
    }
}

#[test]
fn code_stays_where_it_is_as_the_space_grows() {
    for space in spaces() {
        let functions: Vec<_> = (0..200)
            .map(|value| {
                space.install(vec![0xC3; 4000], "filler").unwrap();
                constant(&space, value)
            })
            .collect();
        for ((function, field), value) in functions.iter().zip(0..) {
            assert_eq!(call(function, 0), value);
            space.patch(function, *field, value as i64 + 1000).unwrap();
            assert_eq!(call(function, 0), value + 1000);
        }
    }
}
