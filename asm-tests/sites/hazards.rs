//! Awkward places for a site, and awkward things that happen around one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use icpatch::asm::{Assembler, Listing};
use icpatch::iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use icpatch::{Error, Form, Kind, Options, Outcome, Position, Reason, Sites, Strategy};
use test_support::child::rerun;
use test_support::dialect_vm::*;
use test_support::{Distance, STRATEGIES, eager, mappings, overwrite};

fn rig(strategy: Strategy, code_limit: usize) -> Rig {
    Rig::listening(V8, Options::new().strategy(strategy).policy(eager()).code_limit(code_limit))
}

/// A callable load that comes after `padding` no-ops, in a function with `alignment`.
fn padded(rig: &Rig, alignment: usize, padding: usize) -> Result<Site, Error> {
    let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
    asm.align(alignment);
    asm.bytes(&vec![0x90; padding]);
    let template = rig.template(Form::callable(Kind::Load))?;
    sites.emit(&mut asm, &template, rig.heap().name(X), Position::default());
    asm.bytes(&[0xC3]);
    Ok(Site::callable(rig.install(asm.finish()?, sites)?, Kind::Load))
}

#[test]
fn a_site_patches_at_every_alignment_and_with_a_page_boundary_at_every_byte() {
    for strategy in STRATEGIES {
        let rig = rig(strategy, 4 << 20);
        let subjects = rig.mixed_subjects(Kind::Load);
        for padding in 4096 - 64..=4096 {
            let site = padded(&rig, 4096, padding).unwrap();
            assert_eq!(rig.site_listing(site.id()).unwrap().address() % 4096, padding % 4096);
            rig.walk_through_states(&site, &subjects);
        }
    }
}

#[test]
fn a_site_patches_at_the_very_end_of_the_region() {
    for strategy in STRATEGIES {
        let rig = rig(strategy, 8192);
        let site =
            (0..8192).rev().step_by(16).find_map(|padding| padded(&rig, 1, padding).ok()).unwrap();
        let function = site.function.as_ref().unwrap();
        assert_eq!((function.address() + function.size()) % 4096, 0);
        assert!(rig.anchor().is_err());
        let subject = [rig.subject(Sort::InObject, 1)];
        rig.warm(&site, &subject);
        rig.assert_hits(&site, &subject);
    }
}

#[test]
fn when_code_space_is_full_old_cases_still_hit_and_new_ones_are_right_and_logged() {
    for strategy in STRATEGIES {
        let rig = rig(strategy, 8192);
        let [old, new] = [(); 2].map(|()| rig.site(Embedding::INLINE, Kind::Load, X));
        let subjects = rig.mixed_subjects(Kind::Load);
        rig.warm(&old, &subjects[..3]);
        let listings =
            || (rig.site_listing(old.id()).unwrap(), rig.stub_listing(old.id()).unwrap());
        let before = listings();

        // Stubs and functions are kept apart, so it takes both to leave no room.
        let spare: Vec<Site> = (0..40).map(|_| rig.site(Embedding::Stub, Kind::Load, X)).collect();
        while rig.install(vec![0xC3], Sites::new("ballast")).is_ok() {}
        spare.iter().for_each(|site| rig.warm(site, &subjects[4..5]));
        let refused = rig.try_site(Embedding::INLINE, Kind::Load, X).err();
        assert!(matches!(refused, Some(Error::NotPlaced(Reason::CodeSpaceFull))));

        rig.warm(&new, &subjects[..4]);
        let attempt = rig.last_attempt();
        assert_eq!(
            (attempt.outcome.reason(), attempt.cached),
            (Some(Reason::CodeSpaceFull), false)
        );
        rig.assert_hits(&new, &subjects[..1]);
        rig.warm(&new, &subjects);
        rig.assert_hits(&old, &subjects[..3]);
        assert_eq!(listings(), before);
    }
}

#[test]
fn code_space_grows_inside_a_miss_and_the_miss_returns() {
    for strategy in STRATEGIES {
        let rig = rig(strategy, 64 << 20);
        let (site, getter) =
            (rig.site(Embedding::INLINE, Kind::Load, X), rig.subject(Sort::Accessor, 0));
        let subjects = rig.mixed_subjects(Kind::Load);
        let grow = || {
            (0..4).for_each(|_| _ = rig.install(vec![0xC3; 1 << 20], Sites::new("big")).unwrap());
            rig.walk_through_states(&rig.site(Embedding::Stub, Kind::Load, X), &subjects);
        };
        // First from the miss that learns the getter, and then from the stub that holds it.
        (0..2).for_each(|_| meddling(&grow, || rig.exercise(&site, &getter)));
        assert!(rig.runtime_stats().code_bytes() > 8 << 20);
    }
}

#[test]
fn a_breakpoint_in_a_site_is_a_logged_refusal_and_survives_it() {
    for strategy in STRATEGIES {
        let rig = rig(strategy, 1 << 20);
        let subject = rig.subject(Sort::InObject, 1);
        let receiver = rig.heap().receiver(subject.object);
        let value = rig.heap().load(subject.object, subject.wanted);
        for number in 0.. {
            let site = rig.site(Embedding::INLINE, Kind::Load, X);
            let listing = rig.site_listing(site.id()).unwrap();
            let Some(line) = listing.lines().get(number) else { break };
            // SAFETY: the site is not running.
            let set = |byte: u8| unsafe { overwrite(listing.address() + line.offset(), byte) };
            let opcode = set(0xCC);
            // SAFETY: the receiver is an object. The debugger has stepped over its breakpoint.
            assert_eq!(Value::Word(unsafe { rig.miss(site.id(), receiver, 0, 0) }.unwrap()), value);
            assert_eq!(rig.last_attempt().outcome, Outcome::Failed(Reason::UnexpectedBytes));
            assert_eq!(set(opcode), 0xCC);
            assert_eq!(rig.site_listing(site.id()).unwrap(), listing);

            rig.exercise(&site, &subject);
            rig.assert_hits(&site, &[subject]);
            // A stale case has to go, breakpoint or not.
            set(0xCC);
            rig.clear(site.id()).unwrap();
            assert_eq!(set(opcode), 0xCC);
            assert_eq!(rig.misses(|| rig.exercise(&site, &subject)), 1);
        }
    }
}

#[test]
fn a_panic_in_the_handler_aborts_after_its_message_without_unwind_information() {
    let child = rerun(&[], || {
        let rig = Rig::new(V8);
        let (site, getter) =
            (rig.site(Embedding::Stub, Kind::Load, X), rig.subject(Sort::Accessor, 0));
        let run = || meddling(&|| panic!("the getter is broken"), || rig.exercise(&site, &getter));
        _ = catch_unwind(AssertUnwindSafe(run));
    });
    let Some(run) = child else { return };
    assert_eq!(run.signal, Some(libc::SIGABRT), "{run:?}");
    assert!(run.stderr.contains("the getter is broken"));
}

#[test]
fn a_panic_unwinds_through_a_cell_and_leaves_the_cache_usable() {
    let rig = Rig::new(V8);
    let (site, getter) =
        (rig.site(Embedding::INLINE_CELL, Kind::Load, X), rig.subject(Sort::Accessor, 0));
    let run = || meddling(&|| panic!("the getter is broken"), || rig.exercise(&site, &getter));
    assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
    rig.assert_hits(&site, &[getter]);
}

fn decode(listing: &Listing) -> Vec<Instruction> {
    let bytes: Vec<u8> = listing.lines().iter().flat_map(|line| line.bytes().to_vec()).collect();
    Decoder::with_ip(64, &bytes, listing.address() as u64, DecoderOptions::NONE)
        .into_iter()
        .collect()
}

#[test]
fn indirect_entries_start_with_endbr64() {
    let rig = Rig::new(V8);
    let site = rig.site(Embedding::Stub, Kind::Load, X);
    let code = decode(&rig.listing(site.function.as_ref().unwrap()).unwrap());
    assert_eq!(code[0].mnemonic(), Mnemonic::Endbr64);
    // A far site calls this same thunk through a pointer.
    let thunk = code.iter().find(|it| it.mnemonic() == Mnemonic::Call).unwrap().near_branch64();
    // SAFETY: the thunk is mapped and readable.
    assert_eq!(unsafe { *(thunk as *const [u8; 4]) }, [0xF3, 0x0F, 0x1E, 0xFA]);
}

#[test]
fn stubs_neither_call_nor_return_and_their_indirect_jumps_are_not_tracked() {
    for kind in KINDS {
        let rig = Rig::new(V8);
        let site = rig.site(Embedding::attached(Distance::Far), kind, X);
        let subjects = [vec![rig.subject(Sort::Accessor, 0)], rig.mixed_subjects(kind)].concat();
        for count in [1, 4, 6] {
            rig.warm(&site, &subjects[..count]);
            let code = decode(&rig.stub_listing(site.id()).unwrap().unwrap());
            let is_indirect = |it: &&Instruction| {
                it.mnemonic() == Mnemonic::Jmp && it.op0_kind() != OpKind::NearBranch64
            };
            // The addresses that these jumps read come after the last instruction.
            let end = code.iter().find(is_indirect).unwrap().memory_displacement64();
            for instruction in code.iter().take_while(|it| it.ip() < end) {
                assert!(!matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Ret));
                assert!(!is_indirect(&instruction) || instruction.segment_prefix() == Register::DS);
            }
        }
    }
}

#[test]
fn no_mapping_is_ever_writable_and_executable() {
    for strategy in STRATEGIES {
        let rig = rig(strategy, 1 << 20);
        let subjects = rig.subjects(Sort::InObject, 2);
        let (anchor, looks) = (rig.anchor().unwrap(), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            // A second thread looks while this one is in the middle of its writes.
            let watcher = scope.spawn(|| {
                while looks.fetch_add(1, Relaxed) < 200 {
                    let mappings = mappings();
                    assert!(mappings.iter().any(|it| it.range.contains(&anchor)));
                    assert_eq!(mappings.iter().find(|it| it.mode.contains("wx")), None);
                }
            });
            while !watcher.is_finished() {
                let site = rig.site(Embedding::Stub, Kind::Load, X);
                rig.warm(&site, &subjects);
                rig.free_site(site);
            }
        });
        let code = mappings().into_iter().find(|it| it.range.contains(&anchor)).unwrap();
        assert!(code.mode.starts_with("r-x"));
    }
}
