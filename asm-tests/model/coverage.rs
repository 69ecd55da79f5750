//! What the random programs reached, so that the test cannot pass by reaching little.

use std::collections::BTreeMap;
use std::fmt;

use icpatch::{Action, Cause, EventKind, Reference, Slot, State, Verdict};
use test_support::dialect_vm::DIALECTS;

/// Counts under names of up to three words.
#[derive(Default)]
pub struct Coverage(BTreeMap<[&'static str; 3], u64>);

const CASES: [&str; 10] = [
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
];

fn case_name(action: Action) -> &'static str {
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
        *self.0.entry([group, name, ""]).or_default() += 1;
    }

    /// An access that a cache served with no miss.
    pub fn hit(&mut self, is_cell: bool, state: State, action: Action) {
        let group = if is_cell { "hit-cell" } else { "hit-code" };
        *self.0.entry([group, state.as_str(), case_name(action)]).or_default() += 1;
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
            _ => "constant",
        };
        match verdict {
            Verdict::Move(_) => self.count("moved", what),
            Verdict::Clear => self.count("cleared", what),
            _ => {}
        }
    }

    pub fn assert_complete(&self) {
        let dialects = DIALECTS.map(|dialect| dialect.name).join(" ");
        let groups = [
            ("hits-in-layout", &*dialects),
            ("hits-with-strategy", "dual protect data"),
            ("hits-in-mode", "exclusive shared"),
            ("hits-embedded", "inline near far miss offer stub cell"),
            ("hits-of-kind", "load store address keyed-load keyed-store keyed-address"),
            ("state", "uninitialized premonomorphic monomorphic polymorphic megamorphic generic"),
            ("reason", "none no_inline_form inline_taken inline_in_use code_space_full"),
            ("reason", "not_inobject inherited constant absent accessor transition keyed_by_name"),
            ("reason", "megamorphic not_an_object uncacheable stale gone warming_up backing_off"),
            ("reason", "gave_up check_failed"),
            ("attempt", "recomputed"),
            ("dropped-by", "site map validity all collection"),
            ("moved", "map name holder constant"),
            ("cleared", "map name holder"),
            ("operation", "re-entrant"),
        ];
        let mut wanted: Vec<[&str; 3]> = Vec::new();
        for (group, names) in groups {
            wanted.extend(names.split(' ').map(|name| [group, name, ""]));
        }
        for group in ["hit-code", "hit-cell"] {
            for state in ["monomorphic", "polymorphic", "megamorphic"] {
                wanted.extend(CASES.map(|case| [group, state, case]));
            }
            wanted.push([group, "generic", "in-object"]);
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
