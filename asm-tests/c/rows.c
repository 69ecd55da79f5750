// The header finds a polymorphic or megamorphic cell's cases in its row, without the library.
// It is linked with `--wrap=icpatch_run`.

#include "vm.h"

enum { FIRST_WORD = 9, MOST_CASES = 8 };

static icpatch_cell cell;
static unsigned runs;

icpatch_answer __real_icpatch_run(icpatch_cache *, icpatch_cell *, icpatch_kind, uint64_t, uint64_t,
                                  uint64_t);
icpatch_answer __wrap_icpatch_run(icpatch_cache *cache, icpatch_cell *cell, icpatch_kind kind,
                                  uint64_t receiver, uint64_t name, uint64_t value) {
    runs++;
    return __real_icpatch_run(cache, cell, kind, receiver, name, value);
}

// Each of these gives the VM the case for the number `n`, does that access, and checks it. The
// number is a map, a word, or a pair's second word.

static void field(uint32_t n) { EQ(load(&cell, n, NAME), 10 + n % 4); }

static void spilt_field(uint32_t n) {
    Object object = {.map = n, .spilt = (uint64_t[3]){20, 21, 22}};
    vm.cases[n] = CASE(.action = ICPATCH_FIELD, .slot = n % 3, .out_of_line = true);
    EQ(value_of(icpatch_load(&host, vm.cache, &cell, WORD(&object), NAME)), 20 + n % 3);
}

static void field_or_method(uint32_t n) {
    Object object = {.map = n, .fields = {10, 11, 12, 13}};
    if (n % 2)
        vm.cases[n] = CASE(.action = ICPATCH_CONSTANT, .word = 100 + n);
    EQ(value_of(icpatch_load_method(&host, vm.cache, &cell, WORD(&object), NAME)),
       n % 2 ? 100 + n : 10 + n % 4);
}

static void store(uint32_t n) {
    Object object = {.map = n};
    unsigned barriers = seen.barriers;
    OK(icpatch_store(&host, vm.cache, &cell, WORD(&object), NAME, 7).status);
    for (uint32_t at = 0; at < 4; at++)
        EQ(object.fields[at], at == n % 4 ? 7 : 0);
    EQ(seen.barriers, barriers + 1);
}

static void method_call(uint32_t n) {
    Object object = {.map = n};
    vm.cases[n] = CASE(.action = ICPATCH_TARGET, .word = 100 + n, .callee = 200 + n, .tag = 3);
    icpatch_answer answer = icpatch_call(&host, vm.cache, &cell, WORD(&object), NAME);
    CHECK(value_of(answer) == 100 + n && answer.callee == 200 + n && answer.tag == 3);
}

static void word_load(uint32_t n) {
    vm.cases[n] = CASE(.action = ICPATCH_CONSTANT, .word = 100 + n);
    EQ(value_of(icpatch_word_load(&host, vm.cache, &cell, n, NAME)), 100 + n);
}

static void pair_call(uint32_t n) {
    vm.cases[FIRST_WORD] = CASE(.action = ICPATCH_TARGET, .word = 100 + n);
    EQ(value_of(icpatch_pair_call(&host, vm.cache, &cell, FIRST_WORD, n, NAME)), 100 + n);
}

// A list's hash is perfect, and these few cases do not collide in a table.
static void check_hits(void (*access)(uint32_t), uint32_t first, uint32_t last) {
    runs = 0;
    for (uint32_t n = first; n <= last; n++) access(n);
    EQ(runs, 0);
}

static void warm_cases_hit_in_the_header(void) {
    static void (*const ACCESSES[])(uint32_t) = {field,       spilt_field, field_or_method, store,
                                                 method_call, word_load,   pair_call};
    for (size_t i = 0; i < COUNT(ACCESSES); i++) {
        void (*access)(uint32_t) = ACCESSES[i];
        start(NULL);
        memset(&cell, 0, sizeof cell);
        access(1);
        for (uint32_t count = 2; count <= MOST_CASES; count++) {
            ROW("access %zu, %" PRIu32 " cases, shared %d", i, count, host.shared);
            access(count);
            pass_grace_period();
            EQ(learnt(site_of(&cell)).state, count > 4 ? ICPATCH_MEGAMORPHIC : ICPATCH_POLYMORPHIC);
            check_hits(access, 1, count);
            if (count != 4 && count != MOST_CASES)
                continue;

            OK(icpatch_invalidate_map(vm.cache, 1));
            pass_grace_period();
            check_hits(access, 2, count);
            unsigned lookups = seen.lookups;
            access(1);
            EQ(seen.lookups, lookups + 1);
        }
    }
}

int main(void) {
    in_both_modes(warm_cases_hit_in_the_header);
    stop();
}
