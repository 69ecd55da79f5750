//! A batch costs what it touches, and is written whole or not at all.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use icpatch::asm::{Assembler, Field, Imm32};
use icpatch::iced_x86::{Code, Instruction, Register};
use icpatch::{Batch, Cache, CodeSpace, Error, Form, Function, Kind, Name, Options, Position};
use icpatch::{Sites, Strategy, Writer};
use test_support::atomic_vm::{FIELD, Site, Style, Vm};
use test_support::child::alone;
use test_support::restrict::mdwe;
use test_support::{Distance, OwnMemory, STRATEGIES, allocations, logged};

use crate::interpose::{self, Cost, Plan, arm, disarm};

const MIB: usize = 1 << 20;

/// Functions that return a patchable number, at first 0.
struct Answers(CodeSpace, Vec<(Function, Field<Imm32>)>);

impl Answers {
    fn new(count: usize, distance: usize) -> Self {
        let space = CodeSpace::new(Options::new().strategy(Strategy::Protect)).unwrap();
        let answer = |_| {
            let mut asm = Assembler::new();
            let field = asm.patchable(Instruction::with2(Code::Mov_r32_imm32, Register::EAX, 0));
            asm.bytes(&vec![0xC3; distance]);
            (space.install(asm.finish().unwrap(), "answer").unwrap(), field)
        };
        let functions = (0..count).map(answer).collect();
        Self(space, functions)
    }

    fn set(&self, value: i32) -> bool {
        let mut batch = Batch::new();
        self.1.iter().for_each(|(function, field)| _ = batch.set(function, *field, value as _));
        self.0.apply(&batch).iter().all(Result::is_ok)
    }

    #[track_caller]
    fn are(&self, value: i32) {
        // SAFETY: the code takes nothing, and returns a 32-bit integer.
        let run = |function: &Function| unsafe { function.as_fn::<extern "C" fn() -> i32>() }();
        assert!(self.1.iter().all(|(function, _)| run(function) == value));
    }

    fn cost(&self) -> Cost {
        interpose::take_cost();
        assert!(self.set(1));
        self.are(1);
        interpose::take_cost()
    }
}

fn costs_what_it_touches() {
    let [near, far] = [MIB, 16 * MIB].map(|distance| Answers::new(3, distance).cost());
    assert!(far == near && far.bytes < MIB, "{near:?} became {far:?}");
    let neighbours = Answers::new(2000, 1500).cost();
    assert!(neighbours.calls < 25, "{neighbours:?}");
}

#[test]
fn a_batch_costs_what_it_touches() {
    alone(costs_what_it_touches);
}

#[test]
#[ignore = "needs Linux 6.3"]
fn a_batch_costs_what_it_touches_under_mdwe() {
    alone(|| {
        mdwe();
        costs_what_it_touches();
    });
}

/// Fails each call of a batch in turn, and gives how many batches were refused.
fn is_all_or_nothing() -> usize {
    let (answers, mut value, mut refused) = (Answers::new(3, MIB), 0, 0);
    for lasts in [false, true] {
        for skip in 0.. {
            arm(Plan { skip, lasts });
            let is_done = answers.set(value + 1);
            let failed = disarm();
            value += i32::from(is_done);
            refused += usize::from(!is_done);
            answers.are(value);
            if failed.is_none() {
                assert!(is_done);
                break;
            }
        }
    }
    refused
}

#[test]
fn a_batch_gets_round_any_one_call() {
    alone(|| assert_eq!(is_all_or_nothing(), 0));
}

#[test]
#[ignore = "needs Linux 6.3"]
fn a_refused_batch_changes_nothing_under_mdwe() {
    alone(|| {
        mdwe();
        assert!(is_all_or_nothing() > 20);
    });
}

#[test]
fn a_refused_batch_changes_nothing_without_memfd() {
    alone(|| {
        let answers = Answers::new(3, MIB);
        test_support::restrict::deny(libc::SYS_memfd_create, libc::ENOSYS);
        // The question about MDWE comes first, then the trial, then making each place writable.
        for skip in 1..5 {
            arm(Plan { skip, lasts: false });
            assert!(!answers.set(1));
            assert_eq!(disarm(), Some("mprotect"));
            answers.are(0);
        }
    });
}

#[test]
fn a_function_that_comes_and_goes_costs_no_memory_calls() {
    for (strategy, size) in STRATEGIES.into_iter().flat_map(|it| [(it, 64), (it, 3 * MIB)]) {
        let space = CodeSpace::new(Options::new().strategy(strategy)).unwrap();
        let cycle = |size: usize| {
            let function = space.install(vec![0xC3; size], "brief").unwrap();
            // SAFETY: it never runs.
            unsafe { space.free(&function) }.unwrap();
        };
        [16 * MIB, size].into_iter().for_each(cycle);
        interpose::take_cost();
        let heap = allocations().live_bytes;
        (0..20).for_each(|_| cycle(size));
        // `protect` takes four calls for any write.
        let calls = if strategy == Strategy::Dual { 0 } else { 20 * 2 * 4 };
        assert_eq!((interpose::take_cost().calls, allocations().live_bytes), (calls, heap));
    }
}

#[test]
fn any_call_may_fail_while_memory_goes_back_and_is_taken_again() {
    for (strategy, lasts) in STRATEGIES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let options = Options::new().strategy(strategy).code_limit(5 * MIB);
        let space = CodeSpace::new(options).unwrap();
        let install = || space.install(vec![0xC3; 5 * MIB], "all the space");
        let mut function = install().unwrap();
        for skip in 0.. {
            arm(Plan { skip, lasts });
            // SAFETY: it is not running.
            unsafe { space.free(&function) }.unwrap();
            let (again, failed) = (install(), disarm());
            function = again.unwrap_or_else(|error| {
                assert!(error.to_string().contains(&crate::cause(failed.unwrap())), "{error}");
                install().unwrap()
            });
            // SAFETY: it is `ret`.
            (unsafe { function.as_fn::<extern "C" fn()>() })();
            if failed.is_none() {
                break;
            }
        }
    }
}

/// The ranges asked for so far, and the number of the one to refuse.
type Requests = (Vec<Range<usize>>, Option<usize>);

#[derive(Clone)]
struct Watched(OwnMemory, Arc<Mutex<Requests>>);

// SAFETY: `OwnMemory` does the work.
unsafe impl Writer for Watched {
    fn open(&mut self, range: Range<usize>) -> io::Result<*mut u8> {
        let (opened, refused) = &mut *self.1.lock().unwrap();
        opened.push(range.clone());
        if *refused == Some(opened.len()) {
            return Err(io::Error::from_raw_os_error(interpose::ERRNO));
        }
        self.0.open(range)
    }

    fn close(&mut self, range: Range<usize>) {
        self.0.close(range);
    }
}

#[test]
fn a_writer_opens_only_what_is_touched_and_a_refusal_changes_nothing() {
    let (options, log) = logged();
    let cache: Cache<Vm> = Vm::new(Style::Narrow).open(options).unwrap();
    let template = cache.template(Form::callable(Kind::Load)).unwrap();
    let memory = OwnMemory::new(8 * MIB, &raw const cache as usize - (64 << 30), Distance::Far);
    let (start, writer) = (memory.address(), Watched(memory.clone(), Arc::default()));
    let mut sites = Sites::new("far apart");
    for offset in [0, 100, 4 * MIB] {
        memory.write(start + offset, &[template.bytes(), &[0xC3]].concat());
        sites.add(offset, &template, Name(FIELD), Position::default());
    }
    // SAFETY: the memory is readable, and nothing is writing to it.
    let code = || unsafe { std::slice::from_raw_parts(start as *const u8, 8 * MIB) }.to_vec();
    let refuse = |number| std::mem::replace(&mut *writer.1.lock().unwrap(), (Vec::new(), number)).0;
    // SAFETY: the writer keeps the memory mapped.
    let attach = || unsafe { cache.attach(start..start + 8 * MIB, sites.clone(), writer.clone()) };
    let opens_little = |count: usize| {
        let opened = refuse(None);
        assert!(opened.len() == count && opened.iter().all(|it| it.len() < 4096), "{opened:x?}");
    };

    let before = code();
    refuse(Some(3));
    assert!(attach().is_err() && code() == before);
    refuse(None);
    let function = attach().unwrap();
    opens_little(3);

    let first = Site::of(function.clone(), Kind::Load);
    let receiver = cache.host().receiver(cache.host().object(0, 0));
    for &site in function.sites() {
        // SAFETY: the receiver is an object.
        unsafe { cache.miss(site, receiver, 0, 0) }.unwrap();
    }
    let before = code();
    refuse(Some(2));
    let invalidate = || cache.invalidate_map(cache.host().map(0));
    assert!(matches!(invalidate(), Err(Error::StillCached(_))));
    refuse(None);
    assert!(code() == before);
    invalidate().unwrap();
    // The sites may have been half written, so their entries are written again too.
    opens_little(3);
    first.settles(&cache, &log, &[1], FIELD);
}
