// The life of a cell: learning, feedback, invalidation, offers, moving and freeing.

#include "vm.h"
#include <sys/resource.h>

static const uint64_t FACTS[] = {70, 71};

static void a_cell_goes_through_every_state(void) {
    static const icpatch_state STATES[] = {ICPATCH_PREMONOMORPHIC, ICPATCH_MONOMORPHIC,
                                           ICPATCH_POLYMORPHIC,    ICPATCH_POLYMORPHIC,
                                           ICPATCH_POLYMORPHIC,    ICPATCH_MEGAMORPHIC};
    icpatch_cell cell = {0};
    start(&(icpatch_options){.size = sizeof(icpatch_options)});
    vm.asks_for_site = vm.asks_for_access_site = true;
    for (uint32_t map = 1; map <= COUNT(STATES); map++) {
        EQ(load(&cell, map, NAME), map == 1 ? PERFORMED : 10 + map % 4);
        EQ(learnt(site_of(&cell)).state, STATES[map - 1]);
    }
    uint64_t site = site_of(&cell);
    EQ(seen.lookup_site, site);
    CHECK(seen.lookup.is_cell && seen.access.is_cell);
    EQ(seen.access_site, site);
    OK(icpatch_clear_site(vm.cache, site));
    EQ(learnt(site).state, ICPATCH_UNINITIALIZED);
    OK(icpatch_disable_site(vm.cache, site));
    for (int i = 0; i < 3; i++) EQ(load(&cell, 1, NAME), PERFORMED);
    icpatch_state state;
    OK(icpatch_feedback(vm.cache, site, &state, NULL, NULL));
    EQ(state, ICPATCH_GENERIC);
}

static void options_set_the_policy(void) {
    icpatch_cell cells[3] = {{0}};
    start(ICPATCH_MAKE(icpatch_options, .warm_up = 3, .max_cases = 1, .table_bits = 2));
    for (int run = 0; run < 5; run++) EQ(load(&cells[0], 1, NAME), run < 3 ? PERFORMED : 11);
    EQ(load(&cells[0], 2, NAME), 12);
    EQ(learnt(site_of(&cells[0])).state, ICPATCH_MEGAMORPHIC);

    start(EAGER(.back_off_after = ICPATCH_NONE));
    for (int run = 0; run < 4; run++) EQ(load(&cells[1], 9, NAME), PERFORMED);
    EQ(seen.lookups, 2);

    start(EAGER());
    for (int run = 0; run < 100; run++) EQ(load(&cells[2], 9, NAME), PERFORMED);
    CHECK(learnt(site_of(&cells[2])).state != ICPATCH_GENERIC);
}

static void the_strategy_is_reported(void) {
    icpatch_strategy got;
    const char *fallbacks;
    for (icpatch_strategy asked = ICPATCH_AUTO; asked <= ICPATCH_DATA; asked++) {
        start(EAGER(.strategy = asked));
        OK(icpatch_get_strategy(vm.cache, &got, &fallbacks));
        EQ(got, asked == ICPATCH_AUTO ? ICPATCH_DUAL : asked);
        EQ(*fallbacks, 0);
    }

    // `dual` needs a file as large as the code.
    struct rlimit limit;
    icpatch_cache *cache;
    CHECK(!getrlimit(RLIMIT_FSIZE, &limit));
    EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, limit.rlim_max}), 0);
    start(NULL);
    OK(icpatch_get_strategy(vm.cache, &got, &fallbacks));
    CHECK(got == ICPATCH_PROTECT && strncmp(fallbacks, "dual: ", 6) == 0);
    FAILS(ICPATCH_UNAVAILABLE, "dual",
          icpatch_new(&host, &vm, EAGER(.strategy = ICPATCH_DUAL), &cache));
    EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

// Each case comes back from `icpatch_feedback` as it was given.
static void feedback_shows_each_case(void) {
    Object object = {
        .map = 1, .spilt = (uint64_t[3]){0}, .elements = (uint64_t[1]){0}, .length = 1};
    const struct {
        icpatch_kind kind;
        icpatch_case how;
    } TABLE[] = {
        {ICPATCH_LOAD, {.action = ICPATCH_FIELD, .slot = FIELD(1), .tag = 9}},
        {ICPATCH_ADDRESS, {.action = ICPATCH_FIELD, .slot = 2, .out_of_line = true}},
        {ICPATCH_LOAD, {.action = ICPATCH_INHERITED, .slot = FIELD(2), .word = WORD(&object)}},
        {ICPATCH_LOAD, {.action = ICPATCH_CONSTANT, .word = 5}},
        {ICPATCH_LOAD, {.action = ICPATCH_ABSENT, .word = 6}},
        {ICPATCH_STORE, {.action = ICPATCH_ACCESSOR, .word = 7}},
        {ICPATCH_STORE, {.action = ICPATCH_TRANSITION, .slot = FIELD(3), .word = 2}},
        {ICPATCH_KEYED_LOAD, {.action = ICPATCH_ELEMENT}},
        {ICPATCH_KEYED_STORE, {.action = ICPATCH_APPEND}},
        {ICPATCH_CALL, {.action = ICPATCH_TARGET, .word = 8, .callee = 9}},
        {ICPATCH_PAIR_LOAD, {.action = ICPATCH_CONSTANT, .word = 10}},
    };
    for (size_t i = 0; i < COUNT(TABLE); i++) {
        ROW("case %zu", i);
        icpatch_cell cell = {0};
        icpatch_kind kind = TABLE[i].kind;
        bool is_index = kind == ICPATCH_KEYED_LOAD || kind == ICPATCH_KEYED_STORE;
        icpatch_case given = TABLE[i].how;
        given.size = sizeof given;
        given.validity = FACTS;
        given.validity_count = 2;
        start(NULL);
        vm.cases[object.map = 1] = given;
        uint64_t receiver = kind == ICPATCH_PAIR_LOAD ? 1 : WORD(&object);
        OK(icpatch_run(vm.cache, &cell, kind, receiver, is_index ? INTEGER(0) : NAME, 44).status);
        Learnt it = learnt(site_of(&cell));
        icpatch_case *how = &it.how[0];
        CHECK(it.count == 1 && it.cached[0].map == 1 && it.cached[0].is_index == is_index);
        EQ(it.cached[0].second, kind == ICPATCH_PAIR_LOAD ? 44 : 0);
        if (!is_index) EQ(it.cached[0].name, NAME);
        CHECK(how->size == sizeof *how && how->action == given.action && how->tag == given.tag);
        CHECK(how->slot == given.slot && how->out_of_line == given.out_of_line);
        CHECK(how->word == given.word && how->callee == given.callee);
        CHECK(how->validity_count == 2 && it.validity[0] == FACTS[0]);
    }
}

static void a_case_replaces_that_of_an_old_map(void) {
    icpatch_cell cell = {0};
    start(NULL);
    vm.cases[2].replaces = true;
    vm.cases[2].old_map = 1;
    EQ(load(&cell, 1, NAME) + load(&cell, 2, NAME), 11 + 12);
    Learnt it = learnt(site_of(&cell));
    CHECK(it.count == 1 && it.cached[0].map == 2 && it.cached[0].is_inline);
}

static void invalidation_drops_only_what_it_names(void) {
    icpatch_cell cell = {0};
    start(NULL);
    vm.cases[1].validity = FACTS;
    vm.cases[1].validity_count = 2;
    for (uint32_t map = 1; map <= 3; map++) EQ(load(&cell, map, NAME), 10 + map);
    uint64_t site = site_of(&cell);
    OK(icpatch_invalidate(vm.cache, 72));
    EQ(learnt(site).count, 3);
    OK(icpatch_invalidate(vm.cache, FACTS[1]));
    CHECK(learnt(site).count == 2 && learnt(site).cached[0].map == 2);
    OK(icpatch_invalidate_map(vm.cache, 2));
    CHECK(learnt(site).count == 1 && learnt(site).cached[0].map == 3);
    OK(icpatch_invalidate_all(vm.cache));
    EQ(learnt(site).count, 0);
    vm.cases[1].slot = FIELD(0);
    EQ(load(&cell, 1, NAME), 10);
}

static void retargeting_costs_no_lookup(void) {
    icpatch_cell cell = {0};
    start(NULL);
    vm.cases[1] = CASE(.action = ICPATCH_TARGET, .word = 0x1000, .callee = 5);
    EQ(value_of(icpatch_word_call(&host, vm.cache, &cell, 1, NAME)), 0x1000);
    OK(icpatch_retarget(vm.cache, 0x1000, 0x2000));
    icpatch_answer answer = icpatch_word_call(&host, vm.cache, &cell, 1, NAME);
    CHECK(answer.value == 0x2000 && answer.callee == 5 && seen.lookups == 1);
}

static void a_case_is_offered_with_a_ticket(void) {
    icpatch_cell cell = {0};
    start(NULL);
    EQ(load(&cell, 1, NAME), 11);
    uint64_t site = site_of(&cell);
    const icpatch_case *constant =
        ICPATCH_MAKE(icpatch_case, .action = ICPATCH_CONSTANT, .word = 7);
    icpatch_ticket ticket = now();
    OK(icpatch_offer(vm.cache, &ticket, site, 9, 0, constant));
    CHECK(load(&cell, 9, NAME) == 7 && seen.lookups == 1);
    OK(icpatch_invalidate(vm.cache, 1));
    FAILS(ICPATCH_STALE, "", icpatch_offer(vm.cache, &ticket, site, 10, 0, constant));
    ticket = now();
    FAILS(ICPATCH_REFUSED, "proxy",
          icpatch_offer(vm.cache, &ticket, site, 10, 0, &CASE(.reason = "proxy")));
    OK(icpatch_disable_site(vm.cache, site));
    ticket = now();
    FAILS(ICPATCH_REFUSED, "disabled", icpatch_offer(vm.cache, &ticket, site, 10, 0, constant));
    EQ(load(&cell, 10, NAME), PERFORMED);
}

static void cells_move_and_are_freed(void) {
    start(NULL);
    icpatch_cell *old = calloc(3, sizeof *old), *cells = malloc(3 * sizeof *cells), cold[3] = {{0}};
    EQ(load(&old[0], 1, NAME) + load(&old[2], 2, NAME) + load(&old[2], 3, NAME), 36);
    uint64_t site = site_of(&old[2]), none = 1;
    memcpy(cells, old, sizeof cold);
    free(old);
    OK(icpatch_cells_moved(vm.cache, cells, 3));
    EQ(site_of(&cells[2]), site);
    EQ(load(&cells[0], 1, NAME) + load(&cells[2], 2, NAME) + load(&cells[2], 3, NAME), 36);
    EQ(seen.lookups, 3);
    FAILS(ICPATCH_GONE, "", icpatch_site_of(vm.cache, &cells[1], &none));
    EQ(none, 0);

    vm.cases[1].slot = FIELD(0);
    OK(icpatch_invalidate_map(vm.cache, 1));
    EQ(load(&cells[0], 1, NAME), 10);

    OK(icpatch_free_cells(vm.cache, cells, 3));
    CHECK(memcmp(cells, cold, sizeof cold) == 0);
    pass_grace_period();
    FAILS(ICPATCH_GONE, "", icpatch_clear_site(vm.cache, site));
    vm.cases[1] = CASE(.action = ICPATCH_CONSTANT, .word = 7);
    EQ(value_of(icpatch_word_load(&host, vm.cache, cells, 1, NAME + 2)), 7);
    // The cache outlives a cell that has run.
    free(cells);
    stop();
}

static icpatch_cell *doomed;

static void free_the_cell(const icpatch_registers *registers) {
    CHECK(!registers);
    OK(icpatch_free_cells(vm.cache, doomed, 1));
    free(doomed);
}

static void user_code_frees_the_cell_that_runs_it(void) {
    start(NULL);
    vm.cases[1] = CASE(.action = ICPATCH_ACCESSOR, .word = 40);
    vm.user_code = free_the_cell;
    EQ(load(doomed = calloc(1, sizeof *doomed), 1, NAME), 41);
    EQ(load(doomed = calloc(1, sizeof *doomed), 9, NAME), PERFORMED);
}

int main(void) {
    in_both_modes(a_cell_goes_through_every_state);
    options_set_the_policy();
    the_strategy_is_reported();
    feedback_shows_each_case();
    a_case_replaces_that_of_an_old_map();
    in_both_modes(invalidation_drops_only_what_it_names);
    in_both_modes(retargeting_costs_no_lookup);
    in_both_modes(a_case_is_offered_with_a_ticket);
    in_both_modes(cells_move_and_are_freed);
    in_both_modes(user_code_frees_the_cell_that_runs_it);
    stop();
}
