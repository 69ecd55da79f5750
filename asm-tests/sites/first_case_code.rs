//! An inline cell's first case, tested by machine code as its documentation says.

use icpatch::Register::{EAX, ECX, RAX, RCX, RDI, RDX, RSI};
use icpatch::Width::{Bits32, Bits64};
use icpatch::asm::Assembler;
use icpatch::iced_x86::{Code, Instruction, MemoryOperand};
use icpatch::{InlineCell, Kind, Sites};
use test_support::dialect_vm::*;

/// What the test code returns where a VM's would call the cache.
const SLOW: u64 = 0x510;

/// These have untagged receivers, and their map first.
const LAYOUTS: [Dialect; 4] = [
    PLAIN,
    Dialect { no_map: u32::MAX as u64, ..PLAIN },
    Dialect { map_width: Bits64, ..PLAIN },
    Dialect { map_width: Bits64, no_map: u64::MAX, ..PLAIN },
];

/// A value, or a target and its callee.
#[derive(Debug, PartialEq, Eq)]
#[repr(C)]
struct Found(u64, u64);

/// `fn(receiver or first word, cell, value or second word) -> Found`
fn own_test(dialect: Dialect, kind: Kind) -> Assembler {
    let mut asm = Assembler::new();
    let [other, slow] = [(); 2].map(|()| asm.label());
    let cell = |offset: i32| MemoryOperand::with_base_displ(RSI, offset.into());
    let (map, slot) = (MemoryOperand::with_base(RDI), MemoryOperand::with_base_index(RDI, RCX));
    let (is_narrow, words) = (dialect.map_width == Bits32, word_count(kind));
    let access = |asm: &mut Assembler| {
        asm.emit(Instruction::with2(Code::Movzx_r32_rm16, ECX, cell(InlineCell::SLOT)));
        asm.emit(match kind.is_store() {
            true => Instruction::with2(Code::Mov_rm64_r64, slot, RDX),
            false => Instruction::with2(Code::Mov_r64_rm64, RAX, slot),
        });
    };

    asm.emit(match kind {
        _ if is_global(kind) => Instruction::with2(Code::Mov_r32_imm32, EAX, 1),
        _ if words > 0 => Instruction::with2(Code::Mov_r64_rm64, RAX, RDI),
        _ if is_narrow => Instruction::with2(Code::Mov_r32_rm32, EAX, map),
        _ => Instruction::with2(Code::Mov_r64_rm64, RAX, map),
    });
    if !is_global(kind) {
        asm.emit(Instruction::with2(Code::Mov_r64_imm64, RCX, dialect.no_map));
        asm.emit(Instruction::with2(Code::Xor_r64_rm64, RAX, RCX));
    }
    if words > 0 {
        asm.branch(Code::Je_rel8_64, slow);
    } else if !kind.is_call() {
        asm.emit(Instruction::with2(Code::Cmp_r64_rm64, RAX, cell(InlineCell::FIELD_GUARD)));
        asm.branch(Code::Jne_rel8_64, other);
        if is_global(kind) {
            asm.emit(Instruction::with2(Code::Mov_r64_rm64, RDI, cell(InlineCell::WORD)));
        }
        access(&mut asm);
        asm.emit(Instruction::with(Code::Retnq));
    }

    asm.bind(other);
    asm.emit(Instruction::with2(Code::Cmp_r64_rm64, RAX, cell(InlineCell::OTHER_GUARD)));
    asm.branch(Code::Jne_rel8_64, slow);
    asm.emit(Instruction::with2(Code::Cmp_rm8_imm8, cell(InlineCell::SORT), 0));
    asm.branch(Code::Jne_rel8_64, slow);
    asm.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, cell(InlineCell::WORD)));
    if words == 2 {
        asm.emit(Instruction::with2(Code::Sub_r64_rm64, RDX, cell(InlineCell::SECOND)));
        asm.branch(Code::Jne_rel8_64, slow);
    } else if kind.is_call() {
        asm.emit(Instruction::with2(Code::Mov_r64_rm64, RDX, cell(InlineCell::CALLEE)));
    } else if kind.is_store() {
        access(&mut asm);
        asm.emit(match is_narrow {
            true => Instruction::with2(Code::Mov_rm32_r32, map, EAX),
            false => Instruction::with2(Code::Mov_rm64_r64, map, RAX),
        });
    }
    asm.emit(Instruction::with(Code::Retnq));

    asm.bind(slow);
    asm.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, SLOW));
    asm.emit(Instruction::with(Code::Retnq));
    asm
}

/// A cold cell for the slow path, and the code that tests it, which gives `None` to call that.
fn compile(rig: &Rig, kind: Kind) -> (Site, impl Fn(&Site, [u64; 2]) -> Option<Found>) {
    let code = own_test(rig.dialect, kind).finish().unwrap();
    let function = rig.install(code, Sites::new("own test")).unwrap();
    // SAFETY: the code has this type, and is given live objects and a live cell.
    let code: extern "C" fn(u64, &InlineCell, u64) -> Found = unsafe { function.as_fn() };
    let test = move |site: &Site, [first, second]: [u64; 2]| {
        Some(code(first, &site.inline_cell(), second)).filter(|found| found.0 != SLOW)
    };
    (rig.site(Embedding::INLINE_CELL, kind, X), test)
}

#[test]
fn generated_code_loads_a_field_or_a_constant_for_as_long_as_it_is_true() {
    let sorts = [Sort::InObject, Sort::Method, Sort::Absent, Sort::OutOfLine];
    for (dialect, sort) in LAYOUTS.into_iter().flat_map(|it| sorts.map(|sort| (it, sort))) {
        let rig = Rig::new(dialect);
        let ((site, test), subjects) = (compile(&rig, Kind::Load), rig.subjects(sort, 6));
        let hits = || -> Vec<usize> {
            let hits = |&at: &usize| {
                let (heap, object) = (rig.heap(), subjects[at].object);
                let value = heap.word(heap.load(object, Wanted::Name(X)));
                let found = test(&site, [heap.receiver(object), 0]);
                found.inspect(|found| assert_eq!(found.0, value, "{sort:?}")).is_some()
            };
            (0..6).filter(hits).collect()
        };
        // This code leaves a `SORT` other than 0 to the library.
        let only = |at: usize| if sort == Sort::OutOfLine { vec![] } else { vec![at] };

        assert!(hits().is_empty());
        rig.warm(&site, &subjects[..1]);
        assert_eq!(hits(), only(0));
        rig.move_cell(&site, || _ = rig.collect(&Collection::moving_everything()));
        assert_eq!(hits(), only(0));
        rig.warm(&site, &subjects[..2]);
        assert!(hits().is_empty());
        let map = rig.heap().map(subjects[0].object);
        rig.invalidate_map(map).unwrap();
        assert_eq!(hits(), only(1));
        rig.warm(&site, &subjects);
        assert!(hits().is_empty());
    }
}

#[test]
fn generated_code_stores_a_field_and_adds_one() {
    let sorts = [Sort::InObject, Sort::AddInObject];
    for (dialect, sort) in LAYOUTS.into_iter().flat_map(|it| sorts.map(|sort| (it, sort))) {
        let rig = Rig::new(dialect);
        let ((site, test), subjects) = (compile(&rig, Kind::Store), rig.subjects(sort, 3));
        let store = |at: usize| test(&site, [rig.heap().receiver(subjects[at].object), 99]);
        assert_eq!(store(1), None);
        rig.warm(&site, &subjects[1..2]);
        let mut expected = rig.heap().contents(subjects[1].object);
        expected.define(X, Property::Data(99));
        assert_eq!([0, 1, 2].map(|at| store(at).is_some()), [false, true, false]);
        assert_eq!(rig.heap().contents(subjects[1].object), expected);
        rig.warm(&site, &subjects[2..]);
        assert_eq!([0, 2].map(store), [None, None]);
    }
}

#[test]
fn generated_code_finds_a_target_or_a_constant_by_map_word_pair_or_nothing() {
    let kinds = [&CALLS[..], &[Kind::WordLoad, Kind::PairLoad, Kind::Global]].concat();
    for (dialect, &kind) in LAYOUTS.into_iter().flat_map(|it| kinds.iter().map(move |k| (it, k))) {
        let rig: Rig = Rig::with_methods(dialect);
        rig.heap().bare_functions = if kind == Kind::PairCall { FUNCTIONS } else { 0 };
        let (site, test) = compile(&rig, kind);
        let hits = |choice: usize| {
            let (found, function) =
                (test(&site, rig.words(kind, choice)), rig.chosen_function(&site, choice));
            let check = |found: &Found| match kind.is_call() {
                true => {
                    let target = rig.heap().target(function);
                    assert_eq!(*found, Found(target.address() as u64, target.callee()));
                }
                false => assert_eq!(found.0, rig.heap().word(Value::Function(function))),
            };
            found.inspect(check).is_some()
        };
        // The word of choice 0 is `none`.
        assert_eq!([0, 1, 2].map(hits), [false; 3], "{kind:?}");
        rig.choose(&site, 1);
        let expected = [is_global(kind), true, is_global(kind)];
        assert_eq!([0, 1, 2].map(hits), expected, "{kind:?}");
        rig.recompile(rig.chosen_function(&site, 1), None);
        assert_eq!([0, 1, 2].map(hits), expected, "{kind:?}");
        rig.choose(&site, 2);
        assert_eq!([0, 1, 2].map(hits), [is_global(kind); 3], "{kind:?}");
        rig.make_cold(&site);
        assert_eq!([0, 1, 2].map(hits), [false; 3], "{kind:?}");
    }
}

#[test]
fn generated_code_reads_a_global_variable_wherever_its_holder_moves() {
    for dialect in LAYOUTS {
        let rig: Rig = Rig::with_methods(dialect);
        let (holder, scope) = (rig.object_with_x_at(2, 7), rig.heap().stand_ins[0]);
        rig.edit(scope, |contents| contents.prototype = Some(holder));
        let (site, test) = compile(&rig, Kind::Global);
        let load = || test(&site, [0; 2]).map(|found| found.0);
        assert_eq!((load(), rig.run(&site, [0; 3]), load()), (None, 7, Some(7)));
        rig.collect(&Collection::moving_everything());
        rig.heap().store(holder, Wanted::Name(X), 8);
        assert_eq!(load(), Some(8));
        rig.edit(holder, |contents| contents.delete(X));
        assert_eq!(load(), None);
    }
}
