//! The bytes of sites that have a gate. To regenerate `golden/gated_*.txt`:
//!
//! ```text
//! UPDATE_EXPECT=1 cargo test --test sites golden
//! ```

use std::fmt::Write;

use expect_test::expect_file;
use icpatch::Register::{RAX, RDI, RSI};
use icpatch::asm::{Assembler, Listing};
use icpatch::{Action, Case, Exclusive, Form, Kind, Map, Name, Outcome, Position, Room, Shared};
use icpatch::{Reason, Sites, Slot, Target};
use test_support::dialect_vm::*;
use test_support::{Distance, Registers, TestMode};

/// Cases are offered, with words that are no run-time addresses. The code never runs.
fn describe<M: TestMode>(dialect: Dialect) -> String {
    let rig = Rig::<M>::with_methods(dialect);
    let (map, integer) = (Map(0x1000), dialect.immediate_map(0));
    let (load, store) = (Form::load(RDI, RAX), Form::store(RDI, RAX));
    let (field, holder) = (Slot::InObject(56), 0x7000_1000 + dialect.tag_bits());
    let (constant, inherited) =
        (Action::Constant(0xf00), Action::Inherited { holder, slot: field });
    let far = Some(Action::Call(Target::new(0x1122_3344_5566_7788)));
    // With no action, the site is to call its own first byte.
    let mut sites = vec![
        ("a constant", load.clone().room_for(Room::Constant), map, Some(constant)),
        ("an inherited field", load.clone().room_for(Room::Inherited), map, Some(inherited)),
        (
            "an out-of-line field",
            load.clone().room_for(Room::OutOfLine),
            map,
            Some(Action::Field(Slot::OutOfLine(1))),
        ),
        ("a field, with room for any", load.room_for(Room::Any), map, Some(Action::Field(field))),
        (
            "a name at a keyed site",
            Form::keyed_load(RDI, RSI, RAX).room_for(Room::Field),
            map,
            Some(Action::Field(field)),
        ),
        ("a call", Form::call(RDI), map, None),
        ("a call on an integer", Form::call(RDI), integer, None),
        ("a tail call with a callee", Form::call(RDI).callee(RAX).tail(), map, None),
        ("a far call", Form::call(RDI).room_for(Room::FarTarget), map, far),
        ("a word's call", Form::word_call(RDI), map, None),
        ("a pair's constant", Form::pair_load(RDI, RSI, RAX), map, Some(constant)),
        ("a global constant", Form::global(RAX), map, Some(constant)),
        ("a global variable", Form::global(RAX).room_for(Room::Inherited), map, Some(inherited)),
        ("a global call", Form::global_call(), map, None),
        ("an invalidation point", Form::invalidation_point(), map, Some(Action::Continue)),
    ];
    if !M::IS_SHARED {
        let transition = Action::Transition { slot: field, map: Map(0x2000) };
        let append = Form::keyed_store(RDI, RSI, RAX).room_for(Room::Append);
        sites.push(("a transition", store.room_for(Room::Transition), map, Some(transition)));
        sites.push(("an append", append, map, Some(Action::Append)));
    }
    let mut out = String::new();
    for (title, form, map, action) in sites {
        let (mut asm, mut sites) = (Assembler::new(), Sites::new("f"));
        sites.emit(
            &mut asm,
            &rig.template(form.without_write_barrier()).unwrap(),
            Name(1),
            Position::default(),
        );
        if action == Some(Action::Continue) {
            sites.set_slow_path(0, asm.offset());
        }
        asm.bytes(&[0xC3]);
        let function = rig.install(asm.finish().unwrap(), sites).unwrap();
        let (site, own) = (function.sites()[0], Target::new(function.address()).with_callee(0xf00));
        let is_indexed = action == Some(Action::Append);
        let key = if is_indexed { dialect.index_key(0) } else { dialect.first_name() };
        let closed = rig.site_listing(site).unwrap();
        let case = Case::new(action.unwrap_or(Action::Call(own)));
        // SAFETY: the site never runs.
        let attempt = unsafe { rig.offer(rig.ticket(), site, map, key, &case) }.unwrap();
        assert_eq!(attempt.outcome, Outcome::Patched, "{title}");
        let mode = if M::IS_SHARED { "shared" } else { "exclusive" };
        writeln!(out, "\n{title}, {mode}\n- {}", closed.lines()[0]).unwrap();
        for line in rig.site_listing(site).unwrap().lines() {
            writeln!(out, "+ {line}").unwrap();
        }
        rig.clear(site).unwrap();
        assert_eq!(rig.site_listing(site).unwrap(), closed);
    }
    out
}

#[test]
fn golden_listings_of_gated_sites_in_both_modes() {
    let integers: [(Dialect, &[Values]); 3] = [
        (V8, &[Values::LowBits { mask: 1, tag: 0 }]),
        (MONORUBY, &[Values::LowBits { mask: 1, tag: 1 }]),
        (BRIMSTONE, &[Values::Range(0x7ff9 << 48, 0x7ff9 << 48 | u64::MAX >> 16)]),
    ];
    for (way, (dialect, integers)) in integers.into_iter().enumerate() {
        let dialect = dialect.with_immediates(integers).with_capacity(way);
        let listings = describe::<Exclusive>(dialect) + &describe::<Shared>(dialect);
        expect_file![format!("golden/gated_{}.txt", dialect.name)].assert_eq(&format!(
            "The line marked - is the closed gate, and those marked + the open site.\n{listings}"
        ));
    }
}

/// Checks that `change`, which other threads could run through, writes only the site's gate, whole
/// rel32s that lie in one aligned word, and one aligned word of the entry. Counts them.
fn rewritten_branches(rig: &Rig<Shared>, site: &Site, change: impl FnOnce()) -> usize {
    let function = site.function.as_ref().unwrap();
    let start = function.address();
    // SAFETY: the function is live, and nothing writes to it during the copy.
    let copy =
        || unsafe { std::slice::from_raw_parts(start as *const u8, function.size()) }.to_vec();
    let (listing, before): (Listing, _) = (rig.site_listing(site.id()).unwrap(), copy());
    change();
    let after = copy();
    let mut changed: Vec<_> = (0..before.len()).filter(|&at| before[at] != after[at]).collect();
    let (gate, mut branches) = (listing.address() - start, 0);
    assert!(listing.address() % 8 == 0 && listing.lines()[0].bytes().len() >= 5, "{listing}");
    if before[gate] != after[gate] {
        changed.retain(|at| !(gate..gate + 5).contains(at));
        branches += 1;
    }
    let mut end = gate;
    for line in listing.lines() {
        end += line.bytes().len();
        if changed.extract_if(.., |at| (end - 4..end).contains(at)).count() > 0 {
            let is_branch = ["j", "call"].iter().any(|it| line.text().contains(it));
            assert!(is_branch && (start + end - 4) % 8 <= 4, "{site:?}: {line}\n{listing}");
            branches += 1;
        }
    }
    let word = |at: &usize| (start + at) / 8;
    assert!(changed.iter().all(|at| *at >= end && word(at) == word(&changed[0])), "{site:?}");
    if let (Some(at), Some([_, returns])) =
        (changed.first(), rig.return_addresses(site.id()).unwrap())
    {
        // The entry calls by a rel32, or else through the word before its seven bytes.
        let field = if start + at >= returns - 4 {
            returns - 4..returns
        } else {
            returns - 15..returns - 7
        };
        assert!(field.contains(&(start + at)) && field.start % 8 + field.len() <= 8, "{site:?}");
    }
    branches + usize::from(!changed.is_empty())
}

#[test]
fn rule_6_each_field_that_changes_while_threads_run_a_gated_site_lies_in_one_aligned_word() {
    let memories = [None, Some(Distance::Near), Some(Distance::Far)];
    for (number, dialect) in DIALECTS.into_iter().enumerate() {
        let rig = Rig::<Shared>::with_methods(dialect.with_immediates(IMMEDIATES[number % 3]));
        let mut rng = fastrand::Rng::with_seed(number as u64);
        let values = [Kind::Load, Kind::KeyedLoad, Kind::WordLoad, Kind::PairLoad, Kind::Global];
        for kind in [&CALLS[..], &CALLS, &values].concat() {
            for own_memory in memories {
                let [is_tail, has_callee] = [(); 2].map(|()| kind.is_call() && rng.bool());
                // Two places that are far from the cache may be far from each other too.
                let rooms: &[_] = match own_memory {
                    Some(Distance::Far) => &[Room::Constant, Room::FarTarget],
                    _ => &[Room::Constant],
                };
                let registers = Registers::random(kind, &mut rng);
                let embedding = match rng.u8(..3) {
                    0 => Embedding::SlowPath { offers: false, own_memory },
                    _ => Embedding::Inline { registers, own_memory },
                };
                let site = rig.styled(embedding, kind, X, Style { rooms, is_tail, has_callee });
                let count = |change: &dyn Fn()| rewritten_branches(&rig, &site, change);
                let recompile = || rig.recompile(rig.chosen_function(&site, 0), own_memory);
                recompile();
                rig.choose(&site, 0);
                assert_eq!(rig.last_attempt().outcome, Outcome::Patched, "{site:?}");
                assert_eq!(count(&recompile) > 0, kind.is_call(), "{site:?}");
                for choice in (1..CHOICES - 1).filter(|_| !is_global(kind)) {
                    assert!(count(&|| rig.choose(&site, choice)) > 0, "{site:?}");
                }
                count(&|| rig.invalidate_all().unwrap());
                assert!(count(&|| rig.choose(&site, 0)) > 0, "{site:?}");
                rig.free_site(site);
            }
        }
    }
}

#[test]
fn a_body_is_not_written_over_a_gate_that_something_else_has_changed() {
    let rig: Rig = Rig::with_methods(V8);
    let site = rig.site(Embedding::attached(Distance::Near), Kind::Call, X);
    let (memory, gate) = (site.memory.clone().unwrap(), rig.site_listing(site.id()).unwrap());
    let found = rig.words(Kind::Call, 0);
    let (map, case) = rig.heap().look_up(Kind::Call, found, Wanted::Name(X)).unwrap();
    // A debugger's breakpoint, and then the jump again.
    for (byte, outcome) in
        [(0xCC, Outcome::Failed(Reason::UnexpectedBytes)), (0xE9, Outcome::Patched)]
    {
        memory.write(gate.address(), &[byte]);
        // SAFETY: nothing has changed since the lookup.
        let attempt = unsafe { rig.offer(rig.ticket(), site.id(), map, 0, &case) }.unwrap();
        assert_eq!(attempt.outcome, outcome);
    }
    assert_eq!(rig.choose_each(&site, 1), 0);
}
