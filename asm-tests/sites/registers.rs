//! Any register works in any role, in every state. Each run checks a canary in every other general
//! and vector register, and the host checks that its stack is aligned.

use std::cell::Cell;

use icpatch::Register::{self, *};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction};
use icpatch::{Action, Error, Form, Kind, Name, Position, SavedRegisters, Sites};
use test_support::dialect_vm::*;
use test_support::{GENERAL, Probe, Registers};

/// Takes a site with each choice through every state, with the subjects in a new order each time.
fn walk(dialect: Dialect, kind: Kind, choices: impl Iterator<Item = Registers>) {
    let rig = Rig::new(dialect);
    let mut subjects = rig.mixed_subjects(kind);
    for registers in choices {
        let site = rig.site(Embedding::inline(registers), kind, X);
        rig.walk_through_states(&site, &subjects);
        subjects.rotate_left(1);
    }
}

/// Each register in each role once, at both parities of the stack.
fn rotations() -> impl Iterator<Item = Registers> {
    (0..GENERAL.len()).map(|turn| {
        let [receiver, key, data, first, second] =
            std::array::from_fn(|role| GENERAL[(turn + 2 * role) % GENERAL.len()]);
        let (odd_stack, keeps_vectors, tests_tag) = (turn % 2 == 1, turn % 4 < 3, turn % 5 < 4);
        Registers {
            clobbers: 0,
            receiver,
            key,
            data,
            scratch: [first, second],
            odd_stack,
            keeps_vectors,
            tests_tag,
        }
    })
}

/// Each pair of registers, and three others that differ from them.
fn pairs() -> impl Iterator<Item = [Register; 5]> {
    (0..GENERAL.len().pow(2)).map(|number| {
        let (a, b) = (GENERAL[number / GENERAL.len()], GENERAL[number % GENERAL.len()]);
        let mut rest = GENERAL.into_iter().cycle().skip(number * 7).filter(|&r| r != a && r != b);
        [a, b, rest.next().unwrap(), rest.next().unwrap(), rest.next().unwrap()]
    })
}

#[test]
fn every_register_works_in_every_role_of_every_kind() {
    for dialect in [V8, CRUBY, CHECKED, MASKED] {
        for kind in KINDS {
            walk(dialect, kind, rotations());
        }
    }
}

#[test]
fn every_register_works_with_every_tag() {
    for dialect in DIALECTS {
        walk(dialect, Kind::Load, rotations());
    }
}

#[test]
fn every_pair_of_receiver_and_result_works_the_same_register_included() {
    let choices = pairs().map(|[receiver, data, key, first, second]| Registers {
        receiver,
        data,
        key,
        scratch: [first, second],
        ..Registers::USUAL
    });
    walk(MONORUBY, Kind::Load, choices);
}

#[test]
fn every_pair_of_scratch_registers_works() {
    let choices =
        pairs().filter(|[a, b, ..]| a != b).map(|[first, second, receiver, key, data]| Registers {
            receiver,
            data,
            key,
            scratch: [first, second],
            ..Registers::USUAL
        });
    walk(MASKED, Kind::KeyedStore, choices);
}

#[test]
fn the_result_may_take_the_place_of_the_receiver_or_of_the_key() {
    for dialect in [V8, CHECKED, MASKED] {
        for kind in [Kind::KeyedLoad, Kind::KeyedAddress] {
            let reuse = |(turn, it): (usize, Registers)| Registers {
                data: [it.receiver, it.key][turn % 2],
                ..it
            };
            walk(dialect, kind, rotations().enumerate().map(reuse));
        }
    }
}

#[test]
fn an_object_can_be_stored_into_itself_from_one_register() {
    for dialect in DIALECTS {
        let rig = Rig::new(dialect);
        let registers = Registers { receiver: R13, data: R13, ..Registers::USUAL };
        let site = rig.site(Embedding::inline(registers), Kind::Store, X);
        for position in [0, 0, 7, 7, 1, 2, 3, 0, 7] {
            let object = rig.object_with_x_at(position, 1);
            rig.set(&site, object, 0);
            let heap = rig.heap();
            assert_eq!(heap.load(object, Wanted::Name(X)), Value::Word(heap.receiver(object)));
        }
    }
}

#[test]
fn a_choice_that_cannot_work_is_refused_when_the_template_is_made() {
    let rig = Rig::new(PLAIN);
    let usual = Registers::USUAL;
    let mut refused = vec![Registers { scratch: [R12, R12], ..usual }];
    for bad in [RSP, EAX, AL, XMM0, RIP, None] {
        refused.push(Registers { receiver: bad, ..usual });
        refused.push(Registers { key: bad, ..usual });
        refused.push(Registers { data: bad, ..usual });
    }
    for bad in [RSP, R8D, None, usual.receiver, usual.key, usual.data] {
        refused.push(Registers { scratch: [bad, R11], ..usual });
        refused.push(Registers { scratch: [R10, bad], ..usual });
    }
    for registers in refused {
        for kind in [Kind::KeyedLoad, Kind::KeyedStore] {
            let template = rig.template(registers.form(kind));
            assert!(matches!(template, Err(Error::InvalidForm(_))), "{kind:?} {registers:?}");
        }
    }
    let clobbers = |form: Form| rig.template(form).unwrap().clobbers();
    assert_eq!(clobbers(Form::load(RDI, RBX).scratch(R12, R13)), [RBX, R12, R13]);
    assert_eq!(clobbers(Form::store(RDI, RBX)), [R10, R11]);
}

thread_local! {
    /// The receiver, the top of the stack and the resume address, as `update` last saw them.
    static SEEN: Cell<[u64; 3]> = const { Cell::new([0; 3]) };
}

/// Adds 1 to the saved `rdx`, as a moving collector would update it, and notes what it sees.
fn update(registers: &SavedRegisters) -> u64 {
    let [receiver, stack] = [RDI, RSP].map(|register| registers.get(register).unwrap());
    // SAFETY: the test pushed this word just before the site.
    let top = unsafe { *(stack as *const u64) };
    SEEN.set([receiver, top, registers.resume_address() as u64]);
    assert!(registers.get(XMM0).is_none() && registers.slot(RSP).is_none());
    // SAFETY: the slots are valid during this call. A site must not use its receiver again.
    unsafe {
        *registers.slot(RDX).unwrap() += 1;
        *registers.slot(RDI).unwrap() = 0;
    }
    1000
}

#[test]
fn a_collector_can_read_and_update_the_saved_registers_at_a_miss_and_in_a_getter() {
    let cache = Probe::open(Action::Accessor(0), update);
    let template = cache.template(Form::load(RDI, RAX)).unwrap();
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
    asm.emit(Instruction::with1(Code::Push_r64, RSI));
    sites.emit(&mut asm, &template, Name(1), Position::default());
    let resume = asm.offset();
    asm.emit(Instruction::with2(Code::Add_r64_rm64, RAX, RDX));
    asm.emit(Instruction::with1(Code::Pop_r64, RSI));
    asm.emit(Instruction::with(Code::Retnq));
    let function = cache.install(asm.finish().unwrap(), sites).unwrap();
    // SAFETY: the code has this type.
    let run: extern "C" fn(&u64, u64, u64) -> u64 = unsafe { function.as_fn() };

    let object = 7;
    for _warming_up_then_learning_then_hitting in 0..3 {
        assert_eq!(run(&object, 55, 20), 1021);
        let expected = [&raw const object as u64, 55, (function.address() + resume) as u64];
        assert_eq!(SEEN.take(), expected);
    }
}
