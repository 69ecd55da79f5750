//! The row that a cell points to while its site has several cases.

use fastrand::Rng;
use icpatch::Width::Bits32;
use icpatch::{Action, Exclusive, InlineCell, Kind, Map, Options, Reason, Shared, State};
use test_support::dialect_vm::*;
use test_support::{Entry, TestMode, bytes_of, eager, set_bytes};

use crate::first_case::{force, raw_object, tagging};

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
    Known { words: (map, words[1]), case: (case.action(), tag) }
}

fn choices<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) -> Vec<Known> {
    let words = |at: usize| rig.words(site.kind, at);
    (0..count).map(|at| look_up(rig, site.kind, words(at), Wanted::Name(site.name))).collect()
}

/// Whether the row has a case for these words. If so, it has to be the right one.
#[track_caller]
fn is_in_row<M: TestMode>(rig: &Rig<M>, site: &Site, known: &Known) -> bool {
    let found = rig.dialect.case_in_row((&site.inline_cell(), site.kind), known.words);
    assert!(found.is_none_or(|it| it == known.case), "{site:?} {known:x?} {found:x?}");
    found.is_some()
}

/// Checks that `run` hits for each of `cases`, with no call of the library if the case has a place.
/// Gives how many have none.
///
/// To leave the library out, the row is lent to the cell of a disabled site, for which the library finds
/// nothing.
#[track_caller]
fn check_row<M: TestMode>(
    rig: &Rig<M>,
    site: &Site,
    cases: &[Known],
    run: impl Fn(&Site, usize),
) -> usize {
    let borrower = rig.site(site.embedding, site.kind, site.name);
    run(&borrower, 0);
    rig.disable(borrower.id()).unwrap();
    rig.end_grace_period();
    let cell = borrower.inline_cell();
    let (own, mut lent) = (bytes_of(&cell), bytes_of(&cell));
    let row_and_sort = InlineCell::WORD as usize..=InlineCell::SORT as usize;
    lent[row_and_sort.clone()].copy_from_slice(&bytes_of(&site.inline_cell())[row_and_sort]);
    // SAFETY: there is one thread, the sites have one kind, and no run below replaces the row.
    unsafe { set_bytes(&cell, lent) };
    assert!(has_row(&cell), "{site:?}");
    for (at, known) in cases.iter().enumerate() {
        let context = format!("{} {site:?} {known:x?}", rig.dialect.name);
        assert_eq!(rig.misses(|| run(site, at)), 0, "{context}");
        // `load_method` and `store_new` read no packed word, so the front is no use to them.
        let has_place = match site.embedding {
            Embedding::InlineCell(Entry::FieldLast) if site.kind != Kind::Address => {
                rig.dialect.record_in_row((&cell, site.kind), known.words).is_some()
            }
            _ => is_in_row(rig, site, known),
        };
        if has_place {
            assert_eq!(rig.misses(|| run(&borrower, at)), 0, "it needs the library: {context}");
        }
    }
    // SAFETY: these are the bytes that the cache wrote.
    unsafe { set_bytes(&cell, own) };
    rig.free_site(borrower);
    assert!(rig.cases(site).iter().all(|it| !it.inline));
    rig.verify();
    cases.iter().filter(|it| !is_in_row(rig, site, it)).count()
}

/// A short list has a place for each case. In a table, two of so few rarely collide.
#[track_caller]
fn assert_few_left_out<M: TestMode>(rig: &Rig<M>, site: &Site, left_out: usize) {
    let most = if rig.state(site) == State::Megamorphic { CHOICES / 2 } else { 0 };
    assert!(left_out <= most, "{} {site:?} has no place for {left_out}", rig.dialect.name);
}

#[track_caller]
fn check_choices<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
    let left_out =
        check_row(rig, site, &choices(rig, site, count), |site, at| rig.choose(site, at));
    assert_few_left_out(rig, site, left_out);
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
fn a_row_has_the_cases_that_a_cell_would() {
    fn check<M: TestMode>(rig: Rig<M>) {
        for (kind, entry) in KINDS.into_iter().flat_map(|it| Entry::ALL.map(|entry| (it, entry))) {
            let fits = |sort: &Sort| match sort {
                _ if kind.is_keyed() => *sort == Sort::Element,
                _ => !(M::IS_SHARED && sort.adds()),
            };
            for sort in Sort::all(kind, &rig.dialect).into_iter().filter(fits) {
                let site = rig.site(Embedding::InlineCell(entry), kind, X);
                let subjects = rig.subjects(sort, CHOICES);
                for (state, count) in WITH_ROWS {
                    rig.warm(&site, &subjects[..count]);
                    rig.end_grace_period();
                    assert_eq!(rig.state(&site), state);
                    let known = |it: &Subject| {
                        let receiver = rig.heap().receiver(it.object);
                        look_up(&rig, kind, [receiver, 0], it.wanted)
                    };
                    let cases: Vec<_> = subjects[..count].iter().map(known).collect();
                    let run = |site: &Site, at: usize| rig.exercise(site, &subjects[at]);
                    assert_few_left_out(&rig, &site, check_row(&rig, &site, &cases, run));
                    if sort == Sort::InObject && cases[0].case.1 == 0 {
                        let cell = (&*site.inline_cell(), kind);
                        let is_packed =
                            |it: &Known| rig.dialect.field_in_row(cell, it.words.0).is_some();
                        assert!(cases.iter().any(is_packed), "{} {site:?}", rig.dialect.name);
                    }
                }
                rig.free_site(site);
                rig.invalidate_all().unwrap();
                rig.end_grace_period();
            }
        }
    }
    fn small<M: TestMode>(dialect: Dialect, gives_tags: bool) -> Rig<M> {
        let rig = Rig::listening(dialect, Options::new().policy(eager().table_bits(12)));
        rig.heap().gives_tags = gives_tags;
        rig
    }
    for dialect in DIALECTS {
        // Only a field with no tag is packed.
        check::<Exclusive>(small(dialect, false));
        check::<Exclusive>(small(dialect, true));
        check::<Shared>(small(dialect, false));
    }
}

#[test]
fn a_row_has_the_targets_and_constants_of_maps_words_and_pairs() {
    with_each_row::<Exclusive>(&[PLAIN, V8, CRUBY, WREN], check_choices);
    with_each_row::<Shared>(&[PLAIN, WREN], check_choices);
}

/// Has a new cell of `kind` learn a constant for each of `maps`, and gives what `check_row` needs.
fn learn_constants<'a>(
    rig: &'a Rig,
    kind: Kind,
    maps: &[u64],
) -> (Site, Vec<Known>, impl Fn(&Site, usize) + use<'a>) {
    // Pairs share their first word, so only the second tells two in one place apart.
    let words = |map| if kind == Kind::PairLoad { (Map(7), map) } else { (Map(map), 0) };
    let known = |&map: &u64| Known { words: words(map), case: (Action::Constant(!map), 9) };
    let cases: Vec<_> = maps.iter().map(known).collect();
    let (maps, copy) = (maps.to_vec(), cases.clone());
    let run = move |site: &Site, at: usize| {
        let (Map(first), second) = copy[at].words;
        let object = raw_object(maps[at], Bits32, 8);
        let first = if kind == Kind::Load { object.as_ptr() as u64 } else { first };
        force(rig, copy[at].case.0);
        assert_eq!(rig.run(site, [first, second, 0]), !maps[at], "{site:?}");
    };
    let site = rig.site(Embedding::INLINE_CELL, kind, X);
    (0..cases.len()).for_each(|at| run(&site, at));
    (site, cases, run)
}

fn random_maps(rng: &mut Rng, count: usize) -> Vec<u64> {
    (0..count).map(|_| rng.u32(1..).into()).collect()
}

#[test]
fn a_list_has_four_places_or_else_sixteen_and_the_library_finds_what_collides() {
    for kind in [Kind::Load, Kind::WordLoad, Kind::PairLoad] {
        for (count, places, left_out) in
            [(2, 4, 0), (4, 4, 0), (5, 16, 0), (8, 16, 0), (99, 16, 83)]
        {
            let rig = Rig::with_policy(PLAIN, eager().max_cases(255));
            let maps = random_maps(&mut Rng::with_seed(1), count);
            let (site, cases, run) = learn_constants(&rig, kind, &maps);
            assert_eq!(places_in_row(&site.inline_cell()), Some(places), "{site:?} {count}");
            assert_eq!(check_row(&rig, &site, &cases, run), left_out, "{site:?} {count}");
        }
    }
}

#[test]
fn four_maps_that_no_hash_parts_among_four_places_get_sixteen() {
    let (rig, mut rng) = (Rig::new(PLAIN), Rng::with_seed(1));
    // Such sets are found among small numbers.
    for _ in 0..50_000 {
        let maps = rng.choose_multiple(1..16, 4);
        let (site, cases, run) = learn_constants(&rig, Kind::Load, &maps);
        if places_in_row(&site.inline_cell()) == Some(16) {
            return assert_eq!(check_row(&rig, &site, &cases, run), 0);
        }
        rig.free_site(site);
    }
    panic!("every set had a hash");
}

#[test]
fn the_library_finds_what_is_not_in_a_tables_first_level() {
    for kind in [Kind::Load, Kind::WordLoad, Kind::PairLoad] {
        // The table doubles on the way, and the row has to follow.
        let rig = Rig::with_policy(PLAIN, eager().table_bits(10));
        let maps = random_maps(&mut Rng::with_seed(1), 250);
        let (site, cases, run) = learn_constants(&rig, kind, &maps);
        assert_eq!(places_in_row(&site.inline_cell()), Some(1024));
        assert!((1..125).contains(&check_row(&rig, &site, &cases, run)), "{site:?}");
    }
}

#[test]
fn megamorphic_cells_see_the_cases_of_their_name_and_of_no_other() {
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
    [98, 99].into_iter().for_each(|word| run(&twin, word));
    // So many names share places in so small a table.
    let mut seen_by_twin = 0;
    for word in 1..40 {
        sites.iter().rev().for_each(|site| run(site, word));
        sites.iter().for_each(|site| _ = is_in_row(&rig, site, &known(site, word)));
        seen_by_twin += usize::from(is_in_row(&rig, &twin, &known(&twin, word)));
        rig.verify();
    }
    assert_ne!(seen_by_twin, 0);
}

#[test]
fn an_invalidation_takes_its_case_out_of_a_row_at_once_and_no_other() {
    fn check<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
        let (cases, last) = (choices(rig, site, count), count - 1);
        let here = || cases.iter().map(|it| is_in_row(rig, site, it)).collect::<Vec<_>>();
        let mut expected = here();
        expected[last] = false;
        let (map, second) = cases[last].words;
        rig.invalidate_map(if word_count(site.kind) == 2 { Map(second) } else { map }).unwrap();
        // If one case that fits is left, it takes the row's place.
        assert!(here() == expected || count == 3 && !has_row(&site.inline_cell()), "{site:?}");
        assert_eq!(rig.misses(|| learn(rig, site, count)), 1, "{site:?}");
        check_choices(rig, site, count);
    }
    with_each_row::<Exclusive>(&[PLAIN, WREN], check);
    with_each_row::<Shared>(&[V8], check);
}

#[test]
fn a_cell_leaves_its_row_when_it_is_cleared_or_disabled() {
    fn check<M: TestMode>(rig: &Rig<M>, site: &Site, count: usize) {
        for clear in [&(|| rig.clear(site.id())) as &dyn Fn() -> _, &|| rig.invalidate_all()] {
            clear().unwrap();
            assert!(!has_row(&site.inline_cell()));
            assert_eq!(rig.misses(|| learn(rig, site, count)), count);
            check_choices(rig, site, count);
        }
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
fn a_freed_cell_is_cold_and_leaves_the_table_to_the_others() {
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
fn in_shared_mode_a_row_takes_anothers_place_at_once() {
    let rig = Rig::<Shared>::listening(PLAIN, Options::new().policy(eager().max_cases(6)));
    let site = rig.site(Embedding::INLINE_CELL, Kind::Load, X);
    let (cell, subjects) = (site.inline_cell(), rig.subjects(Sort::InObject, 7));
    rig.warm(&site, &subjects[..2]);
    rig.end_grace_period();
    // Through four places, sixteen and a table, with no safepoint. So each old row is still allocated.
    for subject in &subjects[2..] {
        let before = read_cell(&cell, InlineCell::WORD, 8);
        rig.exercise(&site, subject);
        let receiver = rig.heap().receiver(subject.object);
        let known = look_up(&rig, site.kind, [receiver, 0], subject.wanted);
        assert!(is_in_row(&rig, &site, &known));
        assert_ne!(read_cell(&cell, InlineCell::WORD, 8), before);
    }
    assert_eq!(rig.state(&site), State::Megamorphic);
    assert_ne!(rig.reclaim(), 0);
    rig.safepoint();
    assert_eq!(rig.reclaim(), 0);
}
