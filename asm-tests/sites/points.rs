//! Invalidation points. `Rig::fires` checks that one keeps every general and vector register.

use icpatch::Register::{RAX, RDI, RDX, RSI, RSP};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{Exclusive, Form, Kind, Name, Policy, Position, Reason, Shared, Sites, Validity};
use test_support::dialect_vm::*;
use test_support::{Distance, TestMode};

const CELLS: [Validity; 2] = [Validity(100), Validity(101)];

fn point<M: TestMode>(rig: &Rig<M>) -> Site {
    rig.site(Embedding::INLINE, Kind::InvalidationPoint, X)
}

#[test]
fn a_point_does_nothing_from_when_it_is_armed_until_any_of_its_cells_is_invalidated() {
    fn check<M: TestMode>(rig: Rig<M>) {
        let attached = [Distance::Near, Distance::Far].map(Embedding::attached);
        for embedding in attached.into_iter().chain([Embedding::INLINE]) {
            let point = rig.site(embedding, Kind::InvalidationPoint, X);
            let endings: [&dyn Fn() -> _; 4] = [
                &|| rig.invalidate(CELLS[0]),
                &|| rig.invalidate(CELLS[1]),
                &|| rig.clear(point.id()),
                &|| rig.invalidate_all(),
            ];
            assert!(rig.fires(&point));
            // With no safepoint between, a shared point is armed again in a stub.
            for end in endings {
                rig.arm(rig.ticket(), &[point.id()], &[Validity(99)]).unwrap();
                rig.arm(rig.ticket(), &[point.id()], &CELLS).unwrap();
                rig.invalidate(Validity(99)).unwrap();
                rig.collect(&Collection::moving_everything());
                assert!(!rig.fires(&point));
                end().unwrap();
                assert!(rig.fires(&point) && rig.fires(&point));
            }
        }
        assert_eq!(rig.host().slow_calls(), [0, 0]);
    }
    check::<Exclusive>(Rig::with_methods(V8));
    check::<Shared>(Rig::with_methods(V8));
}

/// What a point leaves of the flags, and of the word below the stack pointer.
#[repr(C)]
#[derive(Debug, PartialEq)]
struct Kept(u64, u64);

#[test]
fn a_point_changes_no_flag_and_nothing_below_the_stack_pointer() {
    const ARITHMETIC: u64 = 0x8d5;
    fn check<M: TestMode>(rig: Rig<M>, own_memory: Option<Distance>) {
        let template = rig.template(Form::invalidation_point()).unwrap();
        assert_eq!(template.clobbers(), []);
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
        let below = MemoryOperand::with_base_displ(RSP, -8);
        asm.emit(Instruction::with1(Code::Push_r64, RDI));
        asm.emit(Instruction::with(Code::Popfq));
        asm.emit(Instruction::with2(Code::Mov_rm64_r64, below, RSI));
        sites.emit(&mut asm, &template, Name(1), Position::default());
        sites.set_slow_path(0, asm.offset());
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RDX, below));
        asm.emit(Instruction::with(Code::Pushfq));
        asm.emit(Instruction::with1(Code::Pop_r64, RAX));
        asm.emit(Instruction::with(Code::Retnq));
        let function = rig.place(asm, sites, own_memory).unwrap().0.unwrap();
        // SAFETY: the code takes the flags and a word, and gives them back.
        let run: extern "C" fn(u64, u64) -> Kept = unsafe { function.as_fn() };
        let check = || {
            for flags in [0, ARITHMETIC] {
                let Kept(after, word) = run(flags, 77);
                assert_eq!((after & ARITHMETIC, word), (flags, 77));
            }
        };
        for _ in 0..2 {
            check();
            rig.arm(rig.ticket(), function.sites(), &CELLS).unwrap();
            check();
            rig.invalidate(CELLS[0]).unwrap();
        }
    }
    for own_memory in [None, Some(Distance::Far)] {
        check::<Exclusive>(Rig::with_methods(V8), own_memory);
        check::<Shared>(Rig::with_methods(V8), own_memory);
    }
}

#[test]
fn a_stale_ticket_another_kind_of_site_and_a_disabled_point_are_refused() {
    let rig = Rig::new(V8);
    let ([first, last], load) =
        ([(); 2].map(|()| point(&rig)), rig.site(Embedding::Stub, Kind::Load, X));
    let ticket = rig.ticket();
    rig.invalidate(CELLS[0]).unwrap();
    assert_eq!(rig.arm(ticket, &[first.id()], &CELLS), Err(Reason::Stale));
    assert_eq!(rig.arm(Rig::new(V8).ticket(), &[first.id()], &CELLS), Err(Reason::Stale));
    assert!(rig.fires(&first));

    let refusal = Reason::InvalidCase("the site is no invalidation point");
    assert_eq!(rig.arm(rig.ticket(), &[first.id(), load.id(), last.id()], &CELLS), Err(refusal));
    assert_eq!([rig.fires(&first), rig.fires(&last)], [false, true]);

    rig.disable(first.id()).unwrap();
    assert_eq!(rig.arm(rig.ticket(), &[first.id()], &CELLS), Err(Reason::Gone));
    assert!(rig.fires(&first));
}

#[test]
fn a_point_can_be_armed_again_and_again_whatever_the_policy() {
    let rig = Rig::with_policy(V8, Policy::new().back_off_after(1));
    let point = point(&rig);
    for _ in 0..10 {
        rig.arm(rig.ticket(), &[point.id()], &CELLS).unwrap();
        assert!(!rig.fires(&point));
        rig.invalidate(CELLS[0]).unwrap();
    }
}

#[test]
fn a_point_without_an_exit_is_refused() {
    let rig = Rig::new(V8);
    let error = rig.try_site(Embedding::Stub, Kind::InvalidationPoint, X).unwrap_err();
    assert!(error.to_string().ends_with("needs a slow path to leave by"), "{error}");
}

#[test]
fn arming_asks_the_host_to_name_no_word_that_is_dead_or_made_up() {
    let rig = Rig::new(V8);
    let sites = [Kind::KeyedLoad, Kind::Load].map(|kind| rig.site(Embedding::Stub, kind, X));
    // SAFETY: nothing moves, and neither site runs.
    unsafe { rig.visit(|_| icpatch::Verdict::Clear) }.unwrap();
    for site in &sites {
        assert!(rig.arm(rig.ticket(), &[site.id()], &CELLS).is_err());
    }
    assert_eq!(rig.host().names_asked.load(std::sync::atomic::Ordering::Relaxed), 0);
}
