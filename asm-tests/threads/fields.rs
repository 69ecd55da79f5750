//! Where the bytes are that change while other threads run them (rule 6).

use std::ops::Range;

use icpatch::Kind::{self, *};
use icpatch::{Cache, Form, Options, Room, Shared};
use test_support::atomic_vm::{BOUND, MIXED_STYLES, OF_CLASS, SCATTERED, SEND, SHAPES, STYLES};
use test_support::atomic_vm::{FIELD_CALL, GETTER, GUARDED, LENGTH};
use test_support::atomic_vm::{Site, Style, VARIED, Vm, form, is_guardless};
use test_support::eager;

use crate::{end_grace_period, open};

pub const GATE: usize = 5;

/// The site's patchable fields, named by their instructions.
pub fn fields(cache: &Cache<Vm, Shared>, site: &Site) -> Vec<(Range<usize>, &'static str)> {
    let listing = cache.site_listing(site.id()).unwrap();
    let fields = listing.lines().iter().filter_map(|line| {
        let (field, start) = (line.patchable()?, listing.address() + line.offset());
        let name = match line.text().split(' ').next() {
            Some("call") => "target",
            Some(mnemonic) if mnemonic.starts_with('j') => "jump",
            _ if line.text().contains('[') && !line.text().starts_with("cmp") => "offset",
            _ => "word",
        };
        Some((start + field.start..start + field.end, name))
    });
    fields.collect()
}

pub fn is_in_one_word(range: &Range<usize>) -> bool {
    range.start / 8 == (range.end - 1) / 8
}

/// Every kind of gated site, with a key that gives it each sort of body.
fn gated_forms() -> Vec<(Form, Kind, u64)> {
    let own = [(Load, VARIED), (KeyedLoad, VARIED), (Store, SCATTERED), (KeyedStore, SCATTERED)];
    let others = [WordLoad, PairLoad, Global, InvalidationPoint].map(|kind| (kind, OF_CLASS));
    let calls = [Call, WordCall, PairCall, GlobalCall].map(|kind| [(kind, SEND), (kind, BOUND)]);
    let mut forms = Vec::new();
    for (kind, key) in [&own, &others, calls.as_flattened()].concat() {
        for room in [if kind.is_store() { Room::Field } else { Room::Constant }, Room::Any] {
            let form = form(kind, key).room_for(room);
            forms.extend(kind.is_call().then(|| (form.clone().tail(), kind, key)));
            forms.push((form, kind, key));
        }
    }
    for (kind, key, room) in [
        (Load, GUARDED, Room::SecondGuard),
        (Load, LENGTH, Room::Narrow),
        (Load, GETTER, Room::Accessor),
        (Call, FIELD_CALL, Room::Field),
    ] {
        let constant = if key == GUARDED { Room::Constant } else { room };
        forms.push((form(kind, key).room_for(constant).room_for(room), kind, key));
    }
    forms
}

#[test]
fn every_body_covers_its_gate_and_keeps_what_changes_in_one_word() {
    for style in [&STYLES[..], &MIXED_STYLES].concat() {
        let cache = open(Vm::new(style), Options::new().policy(eager()));
        let thread = cache.register_thread();
        cache.host().methods.install(&cache);
        for (form, kind, key) in gated_forms() {
            let site = Site::with_form(&cache, form.clone(), kind, key).unwrap();
            // The jumps of a plain call site go to its entry for good.
            let jumps_change = !kind.is_call() || form == form.clone().tail();
            let mut has_body = false;
            for shape in 0..if is_guardless(kind) { 1 } else { SHAPES } {
                site.check(&cache, shape, key);
                has_body |= cache.feedback(site.id()).unwrap().cases.iter().any(|it| it.inline);
                let listing = cache.site_listing(site.id()).unwrap();
                let is_covered = listing.lines()[0].bytes().len() >= GATE;
                assert!(is_covered && listing.address().is_multiple_of(8), "{form:?}\n{listing}");
                for (field, name) in fields(&cache, &site) {
                    let changes = name == "target" || name == "jump" && jumps_change;
                    assert!(!changes || is_in_one_word(&field), "{form:?}\n{listing}");
                }
                cache.clear(site.id()).unwrap();
                end_grace_period(&cache, &thread);
            }
            assert!(has_body, "{style:?} {form:?} has no body");
        }
    }
}

#[test]
fn a_far_target_may_span_two_words_and_so_changes_only_behind_a_closed_gate() {
    let cache = open(Vm::new(Style::Narrow), Options::new().policy(eager()));
    let (thread, methods) = (cache.register_thread(), &cache.host().methods);
    methods.install(&cache);
    let roomy = form(Call, SEND).room_for(Room::FarTarget);
    let site = Site::with_form(&cache, roomy, Call, SEND).unwrap();
    let is_inline = || cache.feedback(site.id()).unwrap().cases[0].inline;
    site.check(&cache, 2, SEND);
    assert!(is_inline());
    methods.recompile(&cache, 2).unwrap();
    assert!(!is_inline());
    end_grace_period(&cache, &thread);
    assert!(is_inline());
}
