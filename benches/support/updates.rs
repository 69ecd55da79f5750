//! Work that changes code: patches, misses and emission, ours and dynasmrt's.

use std::hint::black_box;
use std::time::Duration;

use dynasmrt::x64::X64Relocation;
use dynasmrt::{AssemblyOffset, DynasmApi, DynasmLabelApi, VecAssembler, dynasm};
use icpatch::asm::{Assembler, Imm32};
use icpatch::iced_x86::{Code, Instruction, Register};
use icpatch::{Cache, CodeSpace, Exclusive, Form, Function, Kind, Layout, Map, Name, Options};
use icpatch::{Policy, Position, Reference, Sites, Strategy, Verdict};

use super::ours::{self, BenchMode, MAP32, Vm};
use super::timing::time;
use super::workload::{Flow, Object, Workload, offset};

/// Patches an immediate, and runs it.
pub fn patch_and_run(strategy: Strategy) -> impl FnMut() {
    let mut asm = Assembler::new();
    let field = asm.patchable::<Imm32>(Instruction::with2(Code::Mov_r32_imm32, Register::EAX, 0));
    asm.emit(Instruction::with(Code::Retnq));
    let space = CodeSpace::new(Options::new().strategy(strategy)).unwrap();
    let function: Function = space.install(asm.finish().unwrap(), "constant").unwrap();
    // SAFETY: the code takes nothing and returns a 32-bit integer, and the closure keeps `space`.
    let run: extern "C" fn() -> i32 = unsafe { function.as_fn() };
    let mut value: i32 = 0;
    move || {
        value = value.wrapping_add(1);
        space.patch(&function, field, value.into()).unwrap();
        assert_eq!(run(), value);
    }
}

/// The same with dynasmrt's `alter`, on a buffer of one page.
pub fn alter_and_run() -> impl FnMut() {
    let mut asm = dynasmrt::x64::Assembler::new().unwrap();
    dynasm!(asm; .arch x64; mov eax, 0; ret);
    asm.commit().unwrap();
    let start: *const u8 = asm.reader().lock().ptr(AssemblyOffset(0));
    // SAFETY: as above. The buffer does not grow, so it stays where it is.
    let run = unsafe { std::mem::transmute::<*const u8, extern "C" fn() -> i32>(start) };
    let mut value: i32 = 0;
    move || {
        value = value.wrapping_add(1);
        asm.alter(|code| dynasm!(code; .arch x64; mov eax, value)).unwrap();
        assert_eq!(run(), value);
    }
}

/// Times, for each of `sites` premonomorphic stubs, the miss that patches it and the hit after.
pub fn miss_patch_hit<M: BenchMode>(
    layout: Layout,
    strategy: Strategy,
    form: Form,
    sites: usize,
) -> impl FnMut() -> Duration {
    let (cache, leave) = M::open(layout, Options::new().strategy(strategy));
    let template = cache.template(form).unwrap();
    let stub =
        |name: u64| cache.callable(&template, Name(name), "stub", Position::default()).unwrap();
    let stubs: Vec<_> = (0..sites as u64).map(|name| ours::entry(&stub(name))).collect();
    let mut object: Object = std::array::from_fn(|at| 8 * at as u64);
    move || {
        // A new map each time, so that the offset is written as well.
        object[0] = object[0] % 15 + 1;
        let expected: Vec<u64> =
            (0..sites as u64).map(|name| offset(object[0], name) as u64).collect();
        let run = |times: usize| {
            for (stub, &value) in stubs.iter().zip(&expected) {
                (0..times).for_each(|_| assert_eq!(stub(object.as_ptr()), value));
            }
        };
        cache.invalidate_all().unwrap();
        M::safepoint(&leave);
        run(1);
        let before: u64 = cache.host().misses();
        let taken: Duration = time(|| run(2));
        assert_eq!(cache.host().misses() - before, sites as u64, "each site misses once more");
        taken
    }
}

/// Times emitting `sites` sites, and installing them in executable memory that was used before.
pub fn emit(sites: usize) -> impl FnMut() -> Duration {
    let (cache, ()) = Exclusive::open(MAP32, Options::new());
    let template = cache.template(ours::form(Flow::Sum)).unwrap();
    move || {
        let mut function: Option<Function> = None;
        let taken: Duration = time(|| {
            let (mut asm, mut plan) = (Assembler::new(), Sites::new("emitted"));
            for name in 0..sites as u64 {
                plan.emit(&mut asm, &template, Name(name), Position::default());
            }
            function = cache.install(asm.finish().unwrap(), plan).ok();
        });
        let function: Function = function.unwrap();
        assert_eq!(function.sites().len(), sites);
        // SAFETY: it never ran.
        unsafe { cache.free(&function) }.unwrap();
        taken
    }
}

/// dynasm's time for the same bytes, in a vector: each hit path, and with `entries` its miss entry.
pub fn dynasm_emit(sites: usize, entries: bool) -> impl FnMut() {
    let mut asm = VecAssembler::<X64Relocation>::new(0);
    move || {
        let thunk = asm.new_dynamic_label();
        dynasm!(asm; .arch x64; =>thunk);
        let mut labels = Vec::with_capacity(sites);
        for _ in 0..sites {
            let miss = if entries { asm.new_dynamic_label() } else { thunk };
            dynasm!(asm; .arch x64; cmp DWORD [rdi], DWORD 0; jne =>miss; mov rax, [BYTE rdi + 0]);
            if entries {
                let done = asm.new_dynamic_label();
                dynasm!(asm; .arch x64; =>done);
                labels.push((miss, done));
            }
        }
        for (site, (miss, done)) in (0..).zip(labels) {
            dynasm!(asm; .arch x64; =>miss; mov r10d, site; call =>thunk; jmp =>done);
        }
        let bytes: Vec<u8> = black_box(asm.take().unwrap());
        assert_eq!(bytes.len(), sites * if entries { 32 } else { 16 });
    }
}

/// Times emitting `sites` sites in a new cache, a thousand to a function, and patching them all.
pub fn emit_and_patch(sites: usize) -> Duration {
    // Or the smaller run would find its memory already faulted in, left over from the larger.
    // SAFETY: it only returns free memory to the system.
    unsafe { libc::malloc_trim(0) };
    let workload = Workload::sum(1000);
    let (cache, ()) = Exclusive::open(MAP32, Options::new());
    let template = cache.template(ours::form(Flow::Sum)).unwrap();
    let taken: Duration = time(|| {
        for _ in 0..sites / workload.sites() {
            let code = ours::entry(&ours::compile(&cache, &template, &workload));
            (0..3).for_each(|_| workload.run(code));
        }
    });
    assert_eq!(cache.host().misses(), 2 * sites as u64, "the third run of each site hits");
    taken
}

/// As `miss_patch_hit`, for inline cells.
pub fn cell_miss_fill_hit<M: BenchMode>(sites: usize) -> impl FnMut() -> Duration {
    let (cache, leave) = M::open(MAP32, Options::new().strategy(Strategy::Data));
    let cells = cache.cell_table(sites);
    let mut object: Object = std::array::from_fn(|at| 8 * at as u64);
    object[0] = 1;
    move || {
        let run = |times: usize| {
            for (name, cell) in (0..).zip(cells.iter()) {
                // SAFETY: the cell is this cache's and has one name, and the receiver is an `Object`.
                let load = || unsafe { cache.at(cell, || Name(name)).load(object.as_ptr() as u64) };
                (0..times).for_each(|_| assert_eq!(load().value(), offset(1, name) as u64));
            }
        };
        cache.invalidate_all().unwrap();
        M::safepoint(&leave);
        run(1);
        time(|| run(2))
    }
}

/// A function of `sites` sites that never wait, and a way to run it on an object of some map.
fn summing(strategy: Strategy, sites: usize) -> (Cache<Vm>, impl Fn(u64) + use<>) {
    let policy = Policy::new().warm_up(0).back_off_after(u8::MAX);
    let (cache, ()) = Exclusive::open(MAP32, Options::new().strategy(strategy).policy(policy));
    let template = cache.template(ours::form(Flow::Sum)).unwrap();
    let code = ours::entry(&ours::compile(&cache, &template, &Workload::sum(sites)));
    let run = move |map: u64| {
        let mut object: Object = std::array::from_fn(|at| 8 * at as u64);
        object[0] = map;
        assert_eq!(
            code(object.as_ptr()),
            (0..sites as u64).map(|name| offset(map, name) as u64).sum::<u64>()
        );
    };
    (cache, run)
}

/// Times the misses that give monomorphic sites a second map, and so a stub each.
pub fn stub_building(sites: usize) -> impl FnMut() -> Duration {
    let (cache, run) = summing(Strategy::Dual, sites);
    move || {
        cache.invalidate_all().unwrap();
        run(1);
        time(|| run(2))
    }
}

/// Does `accesses` loads at a site whose case in a stub is invalidated every `period` of them.
pub fn thrash<M: BenchMode>(
    strategy: Strategy,
    is_disabled: bool,
    period: usize,
    accesses: usize,
) -> impl FnMut() {
    let (cache, leave) = M::open(MAP32, Options::new().strategy(strategy));
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    let function = cache.callable(&template, Name(0), "stub", Position::default()).unwrap();
    let stub = ours::entry(&function);
    let load = move |map: u64| {
        let object: Object = std::array::from_fn(|at| if at == 0 { map } else { 8 * at as u64 });
        assert_eq!(stub(object.as_ptr()), offset(map, 0) as u64);
    };
    (0..2).for_each(|_| load(1));
    if is_disabled {
        cache.disable(function.sites()[0]).unwrap();
    }
    move || {
        for _ in 0..accesses / period {
            (0..period).for_each(|_| load(2));
            cache.invalidate_map(Map(2)).unwrap();
            M::safepoint(&leave);
        }
    }
}

#[derive(Clone, Copy)]
pub enum Change {
    InvalidateMap,
    InvalidateAll,
    CollectKeeping,
    CollectMoving,
}

/// Times one change that concerns each of `sites` monomorphic sites.
pub fn change(change: Change, strategy: Strategy, sites: usize) -> impl FnMut() -> Duration {
    let (cache, run) = summing(strategy, sites);
    // These two maps put every field at the same offset, so either can stand for the other, moved.
    let (mut map, mut other): (u64, u64) = (1, 16);
    run(map);
    move || {
        let moved = |reference: Reference| match (reference, change) {
            (Reference::Map(_), Change::CollectMoving) => Verdict::Move(other),
            _ => Verdict::Keep,
        };
        let taken: Duration = time(|| match change {
            Change::InvalidateMap => cache.invalidate_map(Map(map)).unwrap(),
            Change::InvalidateAll => cache.invalidate_all().unwrap(),
            Change::CollectKeeping | Change::CollectMoving => {
                // SAFETY: the other map is the same but for its word.
                unsafe { cache.visit(moved) }.unwrap()
            }
        });
        if matches!(change, Change::CollectMoving) {
            (map, other) = (other, map);
        }
        let before: u64 = cache.host().misses();
        run(map);
        let invalidated: bool = matches!(change, Change::InvalidateMap | Change::InvalidateAll);
        assert_eq!(cache.host().misses() - before, if invalidated { sites as u64 } else { 0 });
        taken
    }
}
