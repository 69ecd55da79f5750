//! The row of an inline cell that has several cases, read through the documented offsets.
//!
//! Nothing here knows how long a row is, or which cases collide in it.

use std::collections::HashSet;

use fastrand::Rng;
use icpatch::Width::Bits32;
use icpatch::{Action, Exclusive, InlineCell, Kind, Map, Options, Reason, Shared, State};
use test_support::dialect_vm::*;
use test_support::{Entry, TestMode, eager};

use crate::first_case::{force, hits_in, raw_object, tagging};

/// The states in which a cell has a row, and how many cases bring each about.
const WITH_ROWS: [(State, usize); 3] =
    [(State::Polymorphic, 2), (State::Polymorphic, 4), (State::Megamorphic, CHOICES)];

/// The kinds that [`Rig::choose`] runs, and that can have several cases.
const CHOOSERS: [Kind; 7] = {
    use Kind::*;
    [Load, Address, Call, WordLoad, WordCall, PairLoad, PairCall]
};

/// What a case is for, and what a cell that holds it says.
#[derive(Clone, Copy, Debug)]
struct Known {
    words: (Map, u64),
    case: (Action, u8),
}

fn look_up<M: TestMode>(rig: &Rig<M>, kind: Kind, words: [u64; 2], wanted: Wanted) -> Known {
    let (map, case) = rig.heap().look_up(kind, words, wanted).unwrap();
    let tag = rig.heap().tag(kind, words, wanted);
    Known { words: (map, words[1]), case: (rig.dialect.as_first_case(case.action()), tag) }
}

fn choices<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) -> Vec<Known> {
    let words = |at: usize| rig.words(site.kind, at);
    (0..count).map(|at| look_up(rig, site.kind, words(at), Wanted::Name(site.name))).collect()
}

fn place<M: TestMode>(rig: &Rig<M>, site: &Site, known: &Known) -> *const InlineCell {
    rig.dialect.place_in_row((&site.inline_cell(), site.kind), known.words).expect("a row")
}

/// Whether the row has a case for these words. If so, it has to be the right one.
#[track_caller]
fn is_in_row<M: TestMode>(rig: &Rig<M>, site: &Site, known: &Known) -> bool {
    let found = rig.dialect.case_in_row((&site.inline_cell(), site.kind), known.words);
    found.inspect(|&found| assert_eq!(found, known.case, "{} {site:?}", rig.dialect.name)).is_some()
}

/// Checks that each of `cases` is in the row unless another has its place, and that `run` hits
/// there. Gives how many are left out.
#[track_caller]
fn check_row<M: TestMode>(
    rig: &Rig<M>,
    site: &Site,
    cases: &[Known],
    run: impl Fn(usize),
) -> usize {
    let holds = |place: *const InlineCell, known: &Known| {
        // SAFETY: the row lasts, since the runs below are hits.
        rig.dialect.first_case((unsafe { &*place }, site.kind), known.words).is_some()
    };
    for (at, known) in cases.iter().enumerate() {
        let context = format!("{} {site:?} {known:x?}", rig.dialect.name);
        let (place, is_here) = (place(rig, site, known), is_in_row(rig, site, known));
        let is_none = known.words.0.0 == rig.dialect.no_map;
        assert!(
            is_none || cases.iter().any(|it| holds(place, it)),
            "its place is vacant: {context}"
        );
        assert_eq!(rig.dialect.first_case((&site.inline_cell(), site.kind), known.words), None);
        assert_eq!(rig.misses(|| run(at)), 0, "{context}");
        // SAFETY: the row lasts, since these runs are hits.
        assert_eq!(hits_in(unsafe { &*place }, site, || run(at)), is_here, "{context}");
    }
    assert!(rig.cases(site).iter().all(|it| !it.inline));
    rig.verify();
    cases.iter().filter(|it| !is_in_row(rig, site, it)).count()
}

#[track_caller]
fn check_choices<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
    check_row(rig, site, &choices(rig, site, count), |at| rig.choose(site, at));
}

fn learn<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
    rig.choose_each(site, count);
    rig.end_grace_period();
}

/// Calls `check` with a cell of each kind that has a row, and how many choices it has learnt.
fn with_each_row<M: TestMode>(dialects: &[Dialect], check: impl Fn(&Rig<M>, &Site, usize)) {
    for (&dialect, kind) in dialects.iter().flat_map(|it| CHOOSERS.map(|kind| (it, kind))) {
        // The word of the first choice is `none`, which no cell holds.
        for (state, count) in WITH_ROWS.map(|(state, count)| (state, count.max(3))) {
            let rig = tagging::<M>(dialect);
            rig.heap().bare_functions = if kind == Kind::PairCall { FUNCTIONS } else { 0 };
            let site = rig.site(Embedding::INLINE_CELL, kind, X);
            learn(&rig, &site, count);
            assert_eq!(rig.state(&site), state);
            check(&rig, &site, count);
        }
    }
}

#[test]
fn a_row_has_the_fields_constants_and_elements_that_a_cell_would() {
    fn check<M: TestMode>(rig: Rig<M>) {
        for (kind, entry) in KINDS.into_iter().flat_map(|it| Entry::ALL.map(|entry| (it, entry))) {
            let fits = |sort: &Sort| match sort {
                _ if kind.is_keyed() => *sort == Sort::Element,
                Sort::InheritedInObject | Sort::InheritedOutOfLine | Sort::Accessor => false,
                _ => !(M::IS_SHARED && sort.adds()),
            };
            for sort in Sort::all(kind, &rig.dialect).into_iter().filter(fits) {
                let site = rig.site(Embedding::InlineCell(entry), kind, X);
                let subjects = rig.subjects(sort, CHOICES);
                for (state, count) in WITH_ROWS {
                    rig.warm(&site, &subjects[..count]);
                    rig.end_grace_period();
                    assert_eq!(rig.state(&site), state);
                    if kind.is_keyed() && state == State::Megamorphic {
                        assert!(!has_row(&site.inline_cell()), "a keyed site has no name");
                        continue;
                    }
                    let known = |it: &Subject| {
                        let receiver = rig.heap().receiver(it.object);
                        look_up(&rig, kind, [receiver, 0], it.wanted)
                    };
                    let cases: Vec<_> = subjects[..count].iter().map(known).collect();
                    check_row(&rig, &site, &cases, |at| rig.exercise(&site, &subjects[at]));
                }
                rig.free_site(site);
                rig.invalidate_all().unwrap();
                rig.end_grace_period();
            }
        }
    }
    fn small<M: TestMode>(dialect: Dialect) -> Rig<M> {
        let rig = Rig::listening(dialect, Options::new().policy(eager().table_bits(9)));
        rig.heap().gives_tags = true;
        rig
    }
    for dialect in DIALECTS {
        check::<Exclusive>(small(dialect));
        check::<Shared>(small(dialect));
    }
}

#[test]
fn a_row_has_the_targets_and_constants_of_maps_words_and_pairs() {
    with_each_row::<Exclusive>(&[PLAIN, V8, CRUBY, WREN], check_choices);
    with_each_row::<Shared>(&[PLAIN, WREN], check_choices);
}

#[test]
fn cases_that_collide_in_a_row_all_give_their_own_values() {
    let policies = [eager().max_cases(255), eager().table_bits(10)];
    for kind in [Kind::Load, Kind::WordLoad, Kind::PairLoad] {
        for (policy, state) in policies.into_iter().zip([State::Polymorphic, State::Megamorphic]) {
            let (rig, mut rng) = (Rig::with_policy(PLAIN, policy), Rng::with_seed(1));
            let site = rig.site(Embedding::INLINE_CELL, kind, X);
            let maps: Vec<_> = (0..250).map(|_| u64::from(rng.u32(1..))).collect();
            let objects: Vec<_> = maps.iter().map(|&map| raw_object(map, Bits32, 8)).collect();
            // Pairs share their first word, so only the second tells two in one place apart.
            let words =
                |at: usize| if kind == Kind::PairLoad { (7, maps[at]) } else { (maps[at], 0) };
            let known = |at: usize| {
                let (first, second) = words(at);
                Known { words: (Map(first), second), case: (Action::Constant(at as u64), 9) }
            };
            let run = |at: usize| {
                let (first, second) = words(at);
                let first = if kind == Kind::Load { objects[at].as_ptr() as u64 } else { first };
                force(&rig, known(at).case.0);
                assert_eq!(rig.run(&site, [first, second, 0]), at as u64, "{kind:?} {state:?}");
            };
            (0..maps.len()).for_each(run);
            assert_eq!(rig.state(&site), state);
            let cases: Vec<_> = (0..maps.len()).map(known).collect();
            assert_ne!(check_row(&rig, &site, &cases, run), 0, "no two cases collide");
        }
    }
}

#[test]
fn megamorphic_cells_share_the_row_of_their_name_and_see_no_other_names_cases() {
    let rig = Rig::with_policy(PLAIN, eager().max_cases(1).table_bits(4));
    let site = |name| rig.site(Embedding::INLINE_CELL, Kind::WordLoad, name);
    let (sites, twin): (Vec<_>, _) = ((0..NAMES).map(site).collect(), site(X));
    let known = |site: &Site, word: u64| Known {
        words: (Map(word), 0),
        case: (Action::Constant(100 * word + site.name as u64), 9),
    };
    let run = |site: &Site, word: u64| {
        force(&rig, known(site, word).case.0);
        assert_eq!(rig.run(site, [word, 0, 0]), 100 * word + site.name as u64);
    };
    // So many names overlap in so small a front.
    let mut here = 0;
    for word in 1..20 {
        sites.iter().chain([&twin]).for_each(|site| run(site, word));
        here += sites.iter().filter(|site| is_in_row(&rig, site, &known(site, word))).count();
        rig.verify();
    }
    assert!(here > 2 * NAMES, "{here}");
    let any = known(&twin, 1);
    assert_eq!(place(&rig, &twin, &any), place(&rig, &sites[X], &any));
    let places: HashSet<_> = sites.iter().map(|site| place(&rig, site, &any)).collect();
    assert_eq!(places.len(), NAMES);
}

#[test]
fn an_invalidation_takes_its_case_out_of_a_row_at_once_and_no_other() {
    fn check<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
        let (cases, last) = (choices(rig, site, count), count - 1);
        let were_here: Vec<_> = cases.iter().map(|it| is_in_row(rig, site, it)).collect();
        let (map, second) = cases[last].words;
        rig.invalidate_map(if word_count(site.kind) == 2 { Map(second) } else { map }).unwrap();
        assert!(!is_in_row(rig, site, &cases[last]), "{site:?}");
        rig.end_grace_period();
        if rig.state(site) == State::Megamorphic {
            let here: Vec<_> = cases.iter().map(|it| is_in_row(rig, site, it)).collect();
            assert_eq!(here, [&were_here[..last], &[false]].concat(), "{site:?}");
        } else if has_row(&site.inline_cell()) {
            check_choices(rig, site, last);
        } else {
            let first = rig.dialect.first_case((&site.inline_cell(), site.kind), cases[1].words);
            assert_eq!((count, first), (3, Some(cases[1].case)), "{site:?}");
        }
        assert_eq!(rig.misses(|| learn(rig, site, count)), 1, "{site:?}");
        check_choices(rig, site, count);
    }
    with_each_row::<Exclusive>(&[PLAIN, WREN], check);
    with_each_row::<Shared>(&[V8], check);
}

#[test]
fn a_cleared_cell_leaves_its_row_and_a_cleared_table_has_empty_rows() {
    fn check<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
        rig.clear(site.id()).unwrap();
        assert!(!has_row(&site.inline_cell()));
        learn(rig, site, count);
        check_choices(rig, site, count);

        let cases = choices(rig, site, count);
        let places: Vec<_> = cases.iter().map(|it| place(rig, site, it)).collect();
        let is_tables = rig.state(site) == State::Megamorphic;
        rig.invalidate_all().unwrap();
        assert!(!has_row(&site.inline_cell()));
        for (known, place) in cases.iter().zip(places).filter(|_| is_tables) {
            // SAFETY: a table's rows last as long as the cache.
            assert_eq!(rig.dialect.first_case((unsafe { &*place }, site.kind), known.words), None);
        }
        assert_eq!(rig.misses(|| learn(rig, site, count)), count);
        check_choices(rig, site, count);

        rig.disable(site.id()).unwrap();
        learn(rig, site, count);
        assert!(!has_row(&site.inline_cell()));
    }
    with_each_row::<Exclusive>(&[PLAIN], check);
    with_each_row::<Shared>(&[WREN], check);
}

#[test]
fn a_row_follows_the_maps_names_words_and_targets_that_move() {
    fn check<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
        for is_minor in [false, true, false] {
            rig.collect(&Collection { is_minor, ..Collection::moving_everything() });
            check_choices(rig, site, count);
        }
        if site.kind.is_call() {
            rig.recompile(rig.chosen_function(site, 1), None);
            // No old target is left, even before the grace period ends.
            choices(rig, site, count).iter().for_each(|it| _ = is_in_row(rig, site, it));
            rig.end_grace_period();
            check_choices(rig, site, count);
        }
    }
    with_each_row::<Exclusive>(&[PLAIN, WREN], check);
    with_each_row::<Shared>(&[V8], check);
}

#[test]
fn a_row_loses_the_case_of_a_dead_map_or_word() {
    fn check<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
        let (last, mut plan) = (count - 1, Collection::default());
        let dead = choices(rig, site, count)[last];
        match word_count(site.kind) {
            0 => plan.dead_objects.push(rig.chosen_object(last)),
            1 => plan.dead_tokens.push(last),
            _ => plan.dead_tokens.push(last - 1),
        }
        rig.collect(&plan);
        assert!(!is_in_row(rig, site, &dead), "{site:?}");
        assert_eq!(rig.misses(|| learn(rig, site, last)), 0, "{site:?}");
        rig.verify();
    }
    with_each_row::<Exclusive>(&[PLAIN, WREN], check);
    with_each_row::<Shared>(&[V8], check);
}

#[test]
fn a_moved_cell_keeps_its_row_even_if_that_was_replaced_after_the_copy() {
    fn check<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
        rig.move_cell(site, || ());
        check_choices(rig, site, count);
        rig.move_cell(site, || _ = rig.collect(&Collection::moving_everything()));
        check_choices(rig, site, count);
        assert!(rig.move_cell(site, || rig.clear(site.id()).unwrap()));
        assert!(!has_row(&site.inline_cell()));
        // In shared mode the row that this learns is still waiting when the cell moves.
        rig.choose_each(site, count);
        rig.move_cell(site, || ());
        rig.end_grace_period();
        check_choices(rig, site, count);
    }
    with_each_row::<Exclusive>(&[PLAIN], check);
    with_each_row::<Shared>(&[WREN], check);
}

#[test]
fn a_freed_cell_is_cold_and_leaves_a_shared_row_to_the_others() {
    fn check<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
        let other = rig.site(Embedding::INLINE_CELL, site.kind, X);
        learn(rig, &other, count);
        rig.make_cold(site);
        rig.end_grace_period();
        check_choices(rig, &other, count);
        learn(rig, site, count);
        check_choices(rig, site, count);
    }
    with_each_row::<Exclusive>(&[PLAIN], check);
    with_each_row::<Shared>(&[WREN], check);
}

#[test]
fn in_shared_mode_a_row_and_a_first_case_wait_for_each_other() {
    let rig = Rig::<Shared>::with_methods(V8);
    let site = rig.site(Embedding::INLINE_CELL, Kind::Call, X);
    let (cell, cases) = (site.inline_cell(), choices(&rig, &site, 2));
    let operands =
        || [read_cell(&cell, InlineCell::WORD, 8), read_cell(&cell, InlineCell::SLOT, 2)];
    let first = || rig.dialect.first_case((&cell, site.kind), cases[0].words);

    rig.choose(&site, 0);
    let before = operands();
    rig.choose(&site, 1);
    assert_eq!(rig.last_attempt().outcome.reason(), Some(Reason::InlineInUse));
    assert_eq!((first(), has_row(&cell), operands()), (None, false, before));
    assert_eq!(rig.choose_each(&site, 2), 0);
    rig.end_grace_period();
    check_choices(&rig, &site, 2);

    let before = operands();
    rig.invalidate_map(cases[1].words.0).unwrap();
    assert_eq!((first(), has_row(&cell), operands()), (None, false, before));
    assert_eq!(rig.choose_each(&site, 1), 0);
    rig.end_grace_period();
    assert_eq!(first(), Some(cases[0].case));
}

#[test]
fn in_shared_mode_a_row_takes_anothers_place_at_once_only_if_it_is_as_long() {
    let rig = Rig::<Shared>::listening(PLAIN, Options::new().policy(eager().max_cases(40)));
    let site = rig.site(Embedding::INLINE_CELL, Kind::Load, X);
    let (cell, subjects) = (site.inline_cell(), rig.subjects(Sort::InObject, 41));
    let row = || [read_cell(&cell, InlineCell::WORD, 8), read_cell(&cell, InlineCell::SLOT, 2)];
    rig.warm(&site, &subjects[..2]);
    rig.end_grace_period();
    let mut seen = HashSet::new();
    for subject in &subjects[2..] {
        let before = row();
        rig.exercise(&site, subject);
        let (is_swapped, meanwhile) = (has_row(&cell), row());
        assert!(is_swapped || meanwhile == before, "a paused hit may still read these");
        rig.end_grace_period();
        assert!(has_row(&cell));
        assert_eq!(is_swapped, row()[1] == before[1]);
        seen.insert(is_swapped);
    }
    assert_eq!((rig.state(&site), seen.len()), (State::Megamorphic, 2));
}

#[cfg(native)]
#[test]
fn the_first_inline_cell_of_a_cache_costs_megamorphic_code_nothing() {
    let rig = Rig::new(PLAIN);
    let (code, subjects) =
        (rig.site(Embedding::INLINE, Kind::Load, X), rig.subjects(Sort::Method, 7));
    rig.warm(&code, &subjects[..6]);
    let stub = || rig.stub_listing(code.id()).unwrap().unwrap().address();
    let before = stub();

    let cell = rig.site(Embedding::INLINE_CELL, Kind::Load, X);
    rig.warm(&cell, &subjects[..6]);
    rig.exercise(&code, &subjects[6]);
    assert_eq!(stub(), before, "the stub was built again");
    rig.verify();
}

/// A megamorphic cell that gives each word as its constant, in a front so small that words collide.
struct Crowded<M: TestMode>(Rig<M>, Site);

impl<M: TestMode> Crowded<M> {
    /// It knows no words.
    fn new() -> Self {
        let rig = Rig::listening(PLAIN, Options::new().policy(eager().max_cases(1).table_bits(4)));
        let site = rig.site(Embedding::INLINE_CELL, Kind::WordLoad, X);
        let this = Self(rig, site);
        [1, 2].into_iter().for_each(|word| _ = this.misses(word));
        [1, 2].into_iter().for_each(|word| this.0.invalidate_map(Map(word)).unwrap());
        this.0.end_grace_period();
        this
    }

    fn known(word: u64) -> Known {
        Known { words: (Map(word), 0), case: (Action::Constant(word), 9) }
    }

    fn misses(&self, word: u64) -> usize {
        force(&self.0, Self::known(word).case.0);
        self.0.misses(|| assert_eq!(self.0.run(&self.1, [word, 0, 0]), word))
    }

    fn rivals<const N: usize>(&self) -> [u64; N] {
        let place = |word| place(&self.0, &self.1, &Self::known(word));
        let mut words = (3..).filter(|&word| place(word) == place(3));
        [(); N].map(|()| words.next().unwrap())
    }

    fn has(&self, word: u64) -> bool {
        self.0.verify();
        is_in_row(&self.0, &self.1, &Self::known(word))
    }
}

#[test]
fn a_case_that_found_its_place_taken_gets_it_when_it_is_free_unless_it_has_been_dropped() {
    fn check<M: TestMode>() {
        let cell = Crowded::<M>::new();
        let words @ [first, second, _] = cell.rivals();
        assert_eq!(words.map(|word| cell.misses(word)), [1; 3]);
        assert_eq!(words.map(|word| cell.has(word)), [true, false, false]);
        [second, first].into_iter().for_each(|word| cell.0.invalidate_map(Map(word)).unwrap());
        assert_eq!(words.map(|word| cell.has(word)), [false, false, !M::IS_SHARED]);
        cell.0.end_grace_period();
        assert_eq!(words.map(|word| cell.has(word)), [false, false, true]);
    }
    check::<Exclusive>();
    check::<Shared>();
}

#[test]
fn a_case_that_found_its_place_taken_hits_beside_it_until_it_is_dropped() {
    fn check<M: TestMode>(frees_the_place: bool) {
        let cell = Crowded::<M>::new();
        let [first, second] = cell.rivals();
        [first, second].into_iter().for_each(|word| _ = cell.misses(word));
        let place = place(&cell.0, &cell.1, &Crowded::<M>::known(second));
        // SAFETY: a table's rows last as long as the cache, and their cells are in aligned pairs.
        let beside = unsafe { &*place.map_addr(|it| it ^ size_of::<InlineCell>()) };
        assert!(hits_in(beside, &cell.1, || assert_eq!(cell.misses(second), 0)));
        if frees_the_place {
            cell.0.invalidate_map(Map(first)).unwrap();
            cell.0.end_grace_period();
            assert!(cell.has(second));
        }
        cell.0.invalidate_map(Map(second)).unwrap();
        assert_eq!((cell.has(second), cell.misses(second)), (false, 1));
    }
    for frees_the_place in [false, true] {
        check::<Exclusive>(frees_the_place);
        check::<Shared>(frees_the_place);
    }
}

#[test]
fn in_shared_mode_a_case_that_finds_its_place_waiting_gets_it_after_the_grace_period() {
    let cell = Crowded::<Shared>::new();
    let [old, new] = cell.rivals();
    cell.misses(old);
    cell.0.invalidate_map(Map(old)).unwrap();
    assert_eq!((cell.misses(new), cell.misses(new), cell.has(new)), (1, 0, false));
    cell.0.end_grace_period();
    assert!(cell.has(new));
}
