//! What the random programs reached, so that the test cannot pass by reaching little.

use std::collections::BTreeMap;
use std::fmt;

use icpatch::{Action, Cause, EventKind, Kind, Reference, Slot, Verdict};
use test_support::dialect_vm::{CALLS, DIALECTS, KINDS, VALUES, is_global};

/// Counts under names of up to three words.
#[derive(Default)]
pub struct Coverage(BTreeMap<[&'static str; 3], u64>);

const CASES: [&str; 11] = [
    "in-object",
    "out-of-line",
    "inherited-in-object",
    "inherited-out-of-line",
    "constant",
    "absent",
    "accessor",
    "add-in-object",
    "add-out-of-line",
    "element",
    "append",
];

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Address => "AddressIC",
        Kind::KeyedAddress => "KeyedAddressIC",
        Kind::PairLoad => "PairLoadIC",
        Kind::PairCall => "PairCallIC",
        Kind::GlobalAddress => "GlobalAddressIC",
        other => other.as_str(),
    }
}

pub fn case_name(action: Action) -> &'static str {
    let in_object = matches!(action.slot(), Some(Slot::InObject(_)));
    let either = |at: usize| CASES[at + usize::from(!in_object)];
    match action {
        Action::Field(_) => either(0),
        Action::Inherited { .. } => either(2),
        Action::Transition { .. } => either(7),
        other => other.as_str(),
    }
}

impl Coverage {
    pub fn count(&mut self, group: &'static str, name: &'static str) {
        self.count_in(group, name, "");
    }

    pub fn count_in(&mut self, group: &'static str, name: &'static str, detail: &'static str) {
        *self.0.entry([group, name, detail]).or_default() += 1;
    }

    pub fn count_everywhere(&mut self, what: &'static str, layout: &'static str, is_shared: bool) {
        let mode = if is_shared { "shared" } else { "exclusive" };
        self.count_in(what, layout, mode);
        [layout, mode].into_iter().for_each(|either| self.count(what, either));
    }

    pub fn event(&mut self, event: &EventKind) {
        match *event {
            EventKind::StateChange { to, .. } => self.count("state", to.as_str()),
            EventKind::Miss { reason, .. } => self.count("reason", reason.as_str()),
            EventKind::Patch(attempt) => {
                self.count("reason", attempt.outcome.reason().map_or("none", |why| why.as_str()));
                if attempt.recomputed {
                    self.count("attempt", "recomputed");
                }
            }
            EventKind::Invalidation { cause, dropped: 1.., .. } => self.count(
                "dropped-by",
                match cause {
                    Cause::Site => "site",
                    Cause::Map(_) => "map",
                    Cause::Validity(_) => "validity",
                    Cause::All => "all",
                    Cause::Target(_) => "target",
                    _ => "collection",
                },
            ),
            _ => {}
        }
    }

    pub fn verdict(&mut self, reference: Reference, verdict: Verdict) {
        let what = match reference {
            Reference::Map(_) => "map",
            Reference::Name(_) => "name",
            Reference::Holder(_) => "holder",
            Reference::Word(_) => "word",
            Reference::Target(_) => "target",
            _ => "constant",
        };
        match verdict {
            Verdict::Move(_) => self.count("moved", what),
            Verdict::Clear => self.count("cleared", what),
            _ => {}
        }
    }

    pub fn assert_complete(&self) {
        let layouts = &*DIALECTS.map(|dialect| dialect.name).join(" ");
        let kinds = |keep: fn(Kind) -> bool| {
            let kinds = [&KINDS[..], &CALLS, &VALUES].concat().into_iter();
            kinds.filter(|&kind| keep(kind)).map(kind_name).collect::<Vec<_>>().join(" ")
        };
        let (all, guarded) = (&*kinds(|_| true), &*kinds(|kind| !is_global(kind)));
        let cases = &*CASES.join(" ");
        let (modes, states) = ("exclusive shared", "monomorphic polymorphic megamorphic");
        let loads = "inherited-in-object inherited-out-of-line constant absent";
        let fitting = "in-object out-of-line inherited-in-object inherited-out-of-line constant \
                       absent accessor call";
        let rare = "inline-immediate inline-far inline-word-none point-invalidated";
        // Each row stands for every choice of one word from each of its columns.
        let of_cells = [
            [all, layouts, modes],
            ["first-case row moved-cell retargeted", layouts, modes],
            ["stale-copy freed-cell word-none", layouts, ""],
            ["stale-copy freed-cell word-none", modes, ""],
            ["moved-cell stale-copy freed-cell", all, ""],
            ["moved-cell stale-copy freed-cell", "running", ""],
            ["first-case", "32 64", all],
            ["first-case", "32 64", fitting],
            ["first-case", "32 64", "add-in-object add-out-of-line element append"],
            ["row", "32 64", fitting],
            ["row", "32 64", "add-in-object add-out-of-line element append"],
            ["hit-cell tagged", states, cases],
            ["hit-cell tagged", states, "call"],
            ["immediate-cell", states, loads],
            ["immediate-cell", states, "accessor call"],
            [all, "first further", "monomorphic"],
            [guarded, "row further", "polymorphic"],
            ["KeyedLoadIC KeyedStoreIC KeyedAddressIC", "first", "polymorphic"],
            [guarded, "row further", "megamorphic"],
            ["embedded", all, "field-first field-last"],
            ["immediate", layouts, modes],
            ["hits-with-strategy", "data", ""],
            [
                "state",
                "uninitialized premonomorphic monomorphic polymorphic megamorphic generic",
                "",
            ],
            ["reason", "none inline_taken no_inline_form inline_in_use", ""],
            ["reason", "inherited constant absent accessor transition", ""],
            ["reason", "megamorphic not_an_object uncacheable gone warming_up", ""],
            ["reason", "backing_off check_failed keyed_by_name", ""],
            ["attempt", "recomputed", ""],
            ["shared", "transition append", ""],
            ["dropped-by", "site map validity all collection", ""],
            ["moved", "map name holder constant word target", ""],
            ["cleared", "map name holder word", ""],
            ["operation", "re-entrant", ""],
        ];
        let of_code = [
            ["room tail callee point-armed point-fired", layouts, modes],
            ["inline-near stub-near stub-far", layouts, modes],
            [rare, layouts, ""],
            [rare, modes, ""],
            ["hit-code", states, cases],
            ["immediate-code", states, loads],
            ["immediate-code", states, "accessor call"],
            ["room-named room-keyed", loads, ""],
            ["room-named room-keyed", "in-object out-of-line add-in-object add-out-of-line", ""],
            ["room-keyed", "element append", ""],
            [all, "inline beyond", "monomorphic"],
            [guarded, "inline beyond", "polymorphic"],
            [guarded, "beyond", "megamorphic"],
            ["embedded", all, "inline near far miss offer stub"],
            ["hits-with-strategy", "dual protect", ""],
            ["reason", "code_space_full stale far_target immediate not_inobject append", ""],
            ["dropped-by", "target", ""],
            ["routed", layouts, ""],
            ["routed", "immediate", ""],
            ["routed", modes, "polymorphic megamorphic handler slow-path"],
            ["routed", "handler slow-path", "load store call tail"],
            ["routed", "polymorphic megamorphic", loads],
            ["routed", "polymorphic megamorphic", "in-object out-of-line accessor call"],
        ];
        let rows = of_cells.into_iter().chain(of_code.into_iter().filter(|_| cfg!(native)));
        let mut wanted: Vec<[&str; 3]> = Vec::new();
        for [groups, names, details] in rows {
            for group in groups.split(' ') {
                for name in names.split(' ') {
                    wanted.extend(details.split(' ').map(|detail| [group, name, detail]));
                }
            }
        }
        wanted.retain(|name| !self.0.keys().any(|reached| reached == name));
        assert!(wanted.is_empty(), "the programs never reached {wanted:?}");
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| writeln!(f, "{count:>10}  {}", name.join(" ")))
    }
}
