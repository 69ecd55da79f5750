//! Cells that are specialised to a host's `FIXED_LAYOUT`.

use icpatch::{Access, Cache, Call, Case, Error, Host, InlineCell, Kind, Layout, Lookup};
use icpatch::{Options, Target};
use test_support::dialect_vm::*;
use test_support::{Entry, eager};

/// Both widths of map, each place for fields, and immediates.
const FIXED: [Dialect; 3] = [CRUBY, Dialect { immediates: IMMEDIATES[0], ..V8 }, QUICKJS];

/// The VM of a rig, as the host of a second cache. Nothing that this learns may become stale.
struct Fixed<'a, const N: usize>(&'a Rig);

// SAFETY: it is the rig's host, and its caches are refused unless they have the rig's layout.
unsafe impl<const N: usize> Host for Fixed<'_, N> {
    const FIXED_LAYOUT: Option<Layout> = Some(FIXED[N].layout());

    fn lookup(&self, lookup: &Lookup<'_>) -> Case {
        <Vm as Host>::lookup(self.0.host(), lookup)
    }

    fn perform(&self, _: &Cache<Self>, access: &Access<'_>) -> u64 {
        self.0.host().perform(self.0, access)
    }

    fn resolve(&self, _: &Cache<Self>, access: &Access<'_>) -> Target {
        self.0.host().resolve(self.0, access)
    }

    fn call(&self, _: &Cache<Self>, call: &Call<'_>) -> u64 {
        self.0.host().call(self.0, call)
    }
}

/// Checks that in each state a specialised cell hits, and answers as the rig's own does.
fn answers_alike<const N: usize>(kind: Kind) {
    let rig: Rig = Rig::with_methods(FIXED[N]);
    rig.heap().gives_tags = true;
    rig.heap().bare_functions = 2;
    let compare = |operands: &[[u64; 3]], after: &dyn Fn(usize, u64)| {
        for entry in Entry::ALL {
            let options = Options::new().strategy(icpatch::Strategy::Data).policy(eager());
            let cache = Cache::new(FIXED[N].layout(), Fixed::<N>(&rig), options).unwrap();
            let (cell, name) = (InlineCell::new(), rig.heap().name(X));
            let site = rig.site(Embedding::INLINE_CELL, kind, X);
            let run = |at: usize, value: u64| {
                let [receiver, key, _] = operands[at];
                let operands = [receiver, key, value];
                // SAFETY: the cell outlasts its cache's use, and the operands are the VM's.
                let answer = unsafe { entry.run(&cache, (&cell, kind), &|| name.into(), operands) };
                after(at, value);
                answer
            };
            for &(state, count) in states_of(kind) {
                (0..count).for_each(|at| _ = run(at, 0x700));
                let before = rig.host().slow_calls();
                let answers: Vec<_> = (0..count).map(|at| run(at, operands[at][2])).collect();
                assert_eq!(rig.host().slow_calls(), before, "{kind:?} {state:?} missed");
                assert_eq!(cache.feedback(cache.site_of(&cell).unwrap()).unwrap().state, state);
                for (at, answer) in answers.into_iter().enumerate() {
                    rig.run(&site, operands[at]);
                    after(at, operands[at][2]);
                    assert_eq!(Some(answer), site.answer(), "{kind:?} {state:?}");
                }
            }
        }
    };
    if KINDS.contains(&kind) {
        for sort in Sort::all(kind, &FIXED[N]) {
            let subjects = rig.subjects(sort, 6);
            let operands = subjects.iter().map(|subject| {
                let heap = rig.heap();
                [heap.receiver(subject.object), heap.key(subject.wanted), 0x800]
            });
            compare(&operands.collect::<Vec<_>>(), &|at, value| {
                let Subject { object, wanted, .. } = subjects[at];
                if kind.is_store() && sort != Sort::Accessor {
                    assert_eq!(rig.heap().load(object, wanted), Value::Word(value));
                }
                if sort.adds() {
                    rig.edit(object, |contents| contents.delete(X));
                }
            });
        }
    } else {
        let words = (1..=CHOICES).map(|choice| rig.words(kind, choice % CHOICES));
        let mut operands: Vec<_> = words.map(|[first, second]| [first, second, 0]).collect();
        if kind == Kind::Call && !FIXED[N].immediates.is_empty() {
            operands[0][0] = NIL;
        }
        compare(&operands, &|_, _| ());
    }
}

#[test]
fn a_specialised_cell_of_any_kind_hits_and_answers_as_any_other() {
    for kind in [&KINDS[..], &CALLS, &VALUES].concat() {
        answers_alike::<0>(kind);
        answers_alike::<1>(kind);
        answers_alike::<2>(kind);
    }
}

#[test]
fn a_cache_with_any_other_layout_is_refused() {
    let (rig, fixed) = (Rig::new(FIXED[0]), FIXED[0]);
    let open = |layout| Cache::new(layout, Fixed::<0>(&rig), Options::new());
    assert!(open(fixed.layout()).is_ok());
    for layout in [
        V8.layout(),
        Dialect { no_map: 0, ..fixed }.layout(),
        Dialect { map_offset: 0, ..fixed }.layout(),
        Dialect { in_object_hole: None, ..fixed }.layout(),
        Dialect { in_object: 0, ..fixed }.layout(),
        fixed.with_capacity(0).layout(),
        fixed.with_immediates(IMMEDIATES[0]).layout(),
        fixed.layout().max_object_size(128),
    ] {
        let error = open(layout).unwrap_err();
        assert!(matches!(error, Error::InvalidLayout(why) if why.contains("FIXED_LAYOUT")));
    }
}
