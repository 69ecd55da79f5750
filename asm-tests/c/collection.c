// A collector sees what cells and machine code hold, and moves or kills it.

#include "assembler.h"

// A set of words, each with what it is.
typedef struct {
    size_t count;
    icpatch_held held[32];
} Words;

static bool has(const Words *words, icpatch_reference what, uint64_t word) {
    for (size_t i = 0; i < words->count; i++)
        if (words->held[i].what == what && words->held[i].word == word) return true;
    return false;
}

static void add(Words *words, icpatch_reference what, uint64_t word) {
    CHECK(words->count < COUNT(words->held));
    words->held[words->count++] = (icpatch_held){.what = what, .word = word};
}

typedef struct {
    // `from` moves to `to`, or with none dies.
    uint64_t from, to, young;
    Words shown;
} Collection;

static void visitor(void *context, icpatch_held *held) {
    Collection *it = context;
    CHECK(!held->is_dead && !held->is_old && !has(&it->shown, held->what, held->word));
    add(&it->shown, held->what, held->word);
    held->is_old = held->word != it->young;
    if (held->word != it->from) return;
    if (it->to) held->word = it->to;
    else held->is_dead = true;
}

static Words collect(bool is_minor, uint64_t from, uint64_t to, uint64_t young) {
    Collection it = {from, to, young, {0}};
    OK(is_minor ? icpatch_visit_young(vm.cache, visitor, &it)
                : icpatch_visit(vm.cache, visitor, &it));
    return it.shown;
}

static Words told;

static void holds(void *self, uint64_t site, icpatch_reference what, uint64_t word) {
    CHECK(self == &vm);
    if (what != ICPATCH_HOLDS_NAME) EQ(site, seen.lookup_site);
    add(&told, what, word);
}

static void every_reference_is_told_and_shown(void) {
    Object holder = {.map = 2}, object = {.map = 1};
    icpatch_cell cells[2] = {{0}};
    told.count = 0;
    host.holds = holds;
    start(NULL);
    vm.asks_for_site = true;
    host.holds = NULL;
    vm.cases[1] = CASE(.action = ICPATCH_INHERITED, .slot = FIELD(0), .word = WORD(&holder));
    vm.cases[3] = CASE(.action = ICPATCH_TARGET, .word = 0x1000, .callee = 0x2000);
    OK(icpatch_load(&host, vm.cache, &cells[0], WORD(&object), NAME).status);
    OK(icpatch_pair_call(&host, vm.cache, &cells[1], 3, 4, NAME).status);
    const uint64_t HELD[][2] = {{ICPATCH_HOLDS_MAP, 1},
                                {ICPATCH_HOLDS_NAME, NAME},
                                {ICPATCH_HOLDS_HOLDER, WORD(&holder)},
                                {ICPATCH_HOLDS_CONSTANT, 0x2000},
                                {ICPATCH_HOLDS_WORD, 3},
                                {ICPATCH_HOLDS_WORD, 4},
                                {ICPATCH_HOLDS_TARGET, 0x1000}};
    Words shown = collect(false, 0, 0, 0);
    EQ(shown.count, COUNT(HELD));
    for (size_t i = 0; i < COUNT(HELD); i++)
        CHECK(has(&shown, HELD[i][0], HELD[i][1]) && has(&told, HELD[i][0], HELD[i][1]));
}

static void cases_follow_moves_and_deaths(void) {
    for (int is_minor = 0; is_minor < 2; is_minor++) {
        Object old = {.fields = {5}}, moved = {.fields = {6}}, object = {.map = 1};
        icpatch_cell cell = {0};
        uint64_t site;
        start(NULL);
        Function function = callable(ICPATCH_LOAD, &site);
        vm.cases[1] = CASE(.action = ICPATCH_INHERITED, .slot = FIELD(0), .word = WORD(&old));
        CHECK(load(&cell, 1, NAME) == 5 && function(WORD(&object), 0, 0) == 5);

        collect(is_minor, WORD(&old), WORD(&moved), 1);
        CHECK(load(&cell, 1, NAME) == 6 && function(WORD(&object), 0, 0) == 6);
        collect(is_minor, 1, object.map = 9, 1);
        CHECK(load(&cell, 9, NAME) == 6 && function(WORD(&object), 0, 0) == 6);
        EQ(seen.lookups, 2);

        icpatch_ticket ticket = now();
        collect(is_minor, 9, 0, 0);
        CHECK(learnt(site).count == 0 && learnt(site_of(&cell)).count == 0);
        FAILS(ICPATCH_STALE, "", icpatch_offer(vm.cache, &ticket, site, 2, 0, &vm.cases[2]));
        CHECK(load(&cell, 9, NAME) == PERFORMED && function(WORD(&object), 0, 0) == PERFORMED);
    }
}

static void a_name_moves(void) {
    icpatch_cell cell = {0};
    start(NULL);
    EQ(load(&cell, 1, NAME), 11);
    collect(false, NAME, NAME + 2, 0);
    EQ(load(&cell, 2, NAME + 2), 12);
    EQ(seen.lookup.name, NAME + 2);
}

static void a_minor_collection_shows_only_what_is_young(void) {
    icpatch_cell cells[2] = {{0}};
    start(NULL);
    EQ(load(&cells[0], 1, NAME) + load(&cells[1], 2, NAME), 23);
    EQ(collect(true, 0, 0, 2).count, 3);
    Words shown = collect(true, 0, 0, 0);
    CHECK(has(&shown, ICPATCH_HOLDS_MAP, 2) && !has(&shown, ICPATCH_HOLDS_MAP, 1));
    EQ(collect(true, 0, 0, 0).count, 0);
    EQ(collect(false, 0, 0, 0).count, 3);
}

int main(void) {
    in_both_modes(every_reference_is_told_and_shown);
    in_both_modes(cases_follow_moves_and_deaths);
    in_both_modes(a_name_moves);
    in_both_modes(a_minor_collection_shows_only_what_is_young);
    stop();
}
