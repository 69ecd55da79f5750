// The header's inline hits agree with the oracle, and serve a first case without the library.
// It is linked with `--wrap=icpatch_run`. `ICPATCH_SEEDS` sets the number of layouts.

// With sanitizers, sixteen copies of a hit for any layout are slow to compile.
#define always_inline unused

#include "oracle.h"

#define ACTIONS(a, b, c, d, e)                                                                     \
    { ICPATCH_##a, ICPATCH_##b, ICPATCH_##c, ICPATCH_##d, ICPATCH_##e }
#define LOADS ACTIONS(FIELD, INHERITED, CONSTANT, ABSENT, ACCESSOR)
#define STORES ACTIONS(FIELD, FIELD, TRANSITION, TRANSITION, ACCESSOR)
#define CONSTANTS ACTIONS(CONSTANT, CONSTANT, CONSTANT, CONSTANT, ABSENT)
#define GLOBALS ACTIONS(INHERITED, INHERITED, CONSTANT, CONSTANT, ABSENT)
#define TARGETS ACTIONS(TARGET, TARGET, TARGET, TARGET, TARGET)

#define ENTRIES(X)                                                                                 \
    X(load, LOAD, LOADS, it->receiver, it->name)                                                   \
    X(load_method, LOAD, LOADS, it->receiver, it->name)                                            \
    X(store, STORE, STORES, it->receiver, it->name, it->value)                                     \
    X(store_new, STORE, STORES, it->receiver, it->name, it->value)                                 \
    X(keyed_load, KEYED_LOAD, LOADS, it->receiver, it->name)                                       \
    X(keyed_store, KEYED_STORE, STORES, it->receiver, it->name, it->value)                         \
    X(address, ADDRESS, LOADS, it->receiver, it->name)                                             \
    X(keyed_address, KEYED_ADDRESS, LOADS, it->receiver, it->name)                                 \
    X(call, CALL, TARGETS, it->receiver, it->name)                                                 \
    X(word_load, WORD_LOAD, CONSTANTS, it->receiver, it->name)                                     \
    X(word_call, WORD_CALL, TARGETS, it->receiver, it->name)                                       \
    X(pair_load, PAIR_LOAD, CONSTANTS, it->receiver, it->second, it->name)                         \
    X(pair_call, PAIR_CALL, TARGETS, it->receiver, it->second, it->name)                           \
    X(global, GLOBAL, GLOBALS, it->name)                                                           \
    X(global_address, GLOBAL_ADDRESS, GLOBALS, it->name)                                           \
    X(global_call, GLOBAL_CALL, TARGETS, it->name)

static icpatch_host host;
static icpatch_cache *cache;
static icpatch_cell cell;

#define DEFINE(entry, kind, actions, ...)                                                          \
    static icpatch_answer run_##entry(const Access *it) {                                          \
        return icpatch_##entry(&host, cache, &cell, __VA_ARGS__);                                  \
    }
ENTRIES(DEFINE)

#define DESCRIBE(entry, kind, actions, ...) {#entry, run_##entry, ICPATCH_##kind, actions},
static const struct Entry {
    const char *name;
    icpatch_answer (*run)(const Access *);
    icpatch_kind kind;
    icpatch_action actions[5];
} TABLE[] = {ENTRIES(DESCRIBE)}, *entry;

// A subject is a map or a first word; a variant is one of two names or second words, or an index.
enum { SUBJECTS = COUNT(maps), INDEX = 2, PERFORMED = 0x5100, RESOLVED = 0x5200 };
static icpatch_case cases[SUBJECTS][INDEX + 1];
static const uint64_t VALIDITY[SUBJECTS] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
static Object heap[2], *const receiver = &heap[0], *const holder = &heap[1];

// The access under way, the case that suits it, and what it has called.
static Access access;
static const icpatch_case *suits;
static struct Calls { unsigned runs, slow, accessors, barriers; } calls;

icpatch_answer __real_icpatch_run(icpatch_cache *, icpatch_cell *, icpatch_kind, uint64_t, uint64_t,
                                  uint64_t);
icpatch_answer __wrap_icpatch_run(icpatch_cache *cache, icpatch_cell *cell, icpatch_kind kind,
                                  uint64_t receiver, uint64_t name, uint64_t value) {
    calls.runs++;
    return __real_icpatch_run(cache, cell, kind, receiver, name, value);
}

static bool is_keyed(void) {
    return entry->kind == ICPATCH_KEYED_LOAD || entry->kind == ICPATCH_KEYED_STORE ||
           entry->kind == ICPATCH_KEYED_ADDRESS;
}

static void lookup(void *vm, const icpatch_lookup *lookup) {
    CHECK(vm == &host && suits);
    EQ(lookup->kind, access.kind);
    EQ(lookup->receiver, access.receiver);
    EQ(lookup->second, access.second);
    EQ(lookup->is_index, access.is_index);
    if (!access.is_index) EQ(lookup->name, access.name);
    OK(icpatch_found(lookup, suits));
}

static uint64_t perform(void *vm, const icpatch_access *it) {
    CHECK(vm == &host && !it->registers);
    EQ(it->kind, access.kind);
    EQ(it->receiver, access.receiver);
    EQ(it->second, access.second);
    EQ(it->name, access.name);
    EQ(it->value, access.value);
    calls.slow++;
    return PERFORMED;
}

static size_t resolve(void *vm, const icpatch_access *it, uint64_t *callee) {
    *callee = RESOLVED;
    return perform(vm, it);
}

static uint64_t call(void *vm, const icpatch_accessor *it) {
    CHECK(vm == &host && it->kind == access.kind && it->value == access.value);
    calls.accessors++;
    return accessor_result(it->accessor, it->receiver);
}

static void write_barrier(void *vm, uint64_t receiver, uint64_t value) {
    CHECK(vm == &host && receiver == access.receiver && value == access.value);
    calls.barriers++;
}

static void choose_case(int subject, int variant) {
    icpatch_case it = {.size = sizeof it, .validity = &VALIDITY[subject], .validity_count = 1};
    it.action = variant == INDEX ? ICPATCH_ELEMENT : entry->actions[BELOW(5)];
    if (variant == INDEX && is_store(entry->kind) && storages[ELEMENTS].capacity.bytes && ONE_IN(2))
        it.action = ICPATCH_APPEND;
    bool is_own = it.action == ICPATCH_FIELD || it.action == ICPATCH_TRANSITION;
    if (ONE_IN(12) || (subject >= OBJECT_MAPS && (is_own || variant == INDEX)))
        it.action = ICPATCH_UNCACHED;
    it.tag = (uint8_t)ANY(0, 0, 1, 255);
    it.word = it.action == ICPATCH_TARGET ? ANY(1, noise() | 1) : ANY(0, noise());
    if (it.action == ICPATCH_TARGET) it.callee = ANY(0, 1, noise());
    if (it.action == ICPATCH_INHERITED) it.word = WORD(holder) + layout.tag_bits;
    if (it.action == ICPATCH_TRANSITION) it.word = maps[(subject + 1) % OBJECT_MAPS];
    if (is_own || it.action == ICPATCH_INHERITED) {
        it.out_of_line = layout.only_out_of_line || (layout.out_of_line && ONE_IN(2));
        it.slot = (int64_t)BELOW(SLOTS);
        if (!it.out_of_line) it.slot = (int64_t)offsetof(Object, fields) + 8 * it.slot;
    }
    cases[subject][variant] = it;
}

// Sets `access` and `suits`. The subject after the last is a value with no map, or the word
// `no_map`.
static void choose_access(int subject, int variant, bool is_plain) {
    icpatch_kind kind = entry->kind;
    // No layout takes these for indices.
    uint64_t name =
        0x1000 + 0x100 * (is_keyed() ? (uint64_t)variant : 0) + (~layout.index_bits & 1);
    access = (Access){.kind = kind, .name = name, .value = is_store(kind) ? noise() : 0};
    fill(receiver, maps[subject % OBJECT_MAPS], is_plain);
    fill(holder, maps[0], is_plain);
    suits = &cases[subject % SUBJECTS][variant];
    if (kind >= ICPATCH_GLOBAL) {
        suits = &cases[0][0];
    } else if (kind > ICPATCH_CALL) {
        access.receiver = subject == SUBJECTS ? no_map : maps[subject];
        if (kind >= ICPATCH_PAIR_LOAD) access.second = (uint64_t)variant << 32;
    } else if (subject < OBJECT_MAPS || !(layout.tag_mask || layout.nonzero)) {
        access.object = receiver;
        access.receiver = WORD(receiver) + layout.tag_bits;
        suits = &cases[subject % OBJECT_MAPS][variant];
    } else {
        access.receiver = tagging->values[subject - OBJECT_MAPS];
        int set = set_of(access.receiver);
        suits = set < 0 ? NULL : &cases[OBJECT_MAPS + set][variant];
    }
    if (variant != INDEX) return;
    access.is_index = true;
    access.index =
        (int64_t)(is_plain || !ONE_IN(4) ? BELOW(SLOTS) : ANY(SLOTS, -1, INT32_MAX, INT32_MIN));
    if (!is_plain && ONE_IN(10) && layout.index_shift && layout.index_shift < 8)
        access.index += 1ll << 32;
    access.name = index_key(access.index);
}

// Does the access both ways, and gives the action that answered.
static icpatch_action compare(void) {
    static Object before[2], after[2];
    static const icpatch_case NO_CASE;
    memcpy(before, heap, sizeof heap);
    Outcome wanted = oracle(&access, suits ? suits : &NO_CASE, host.shared);
    if (wanted.answer.action == ICPATCH_UNCACHED) {
        wanted.answer.value = PERFORMED;
        wanted.answer.callee = entry->actions[0] == ICPATCH_TARGET ? RESOLVED : 0;
    }
    memcpy(after, heap, sizeof heap);
    memcpy(heap, before, sizeof heap);

    calls = (struct Calls){0};
    icpatch_answer got = entry->run(&access);
    OK(got.status);
    EQ(got.action, wanted.answer.action);
    EQ(got.tag, wanted.answer.tag);
    EQ(got.callee, wanted.answer.callee);
    if (!is_store(access.kind)) EQ(got.value, wanted.answer.value);
    EQ(calls.slow, got.action == ICPATCH_UNCACHED);
    EQ(calls.accessors, got.action == ICPATCH_ACCESSOR);
    EQ(calls.barriers, host.write_barrier ? wanted.barriers : 0);
    CHECK(memcmp(heap, after, sizeof heap) == 0);
    return got.action;
}

// Whether the header serves this first case by itself.
static bool is_inline(icpatch_action action) {
    if (action == ICPATCH_UNCACHED) return false;
    if (is_keyed()) return access.is_index;
    // A cell has no room for a second word and a callee.
    if (entry->kind == ICPATCH_PAIR_CALL) return suits->callee == 0;
    return true;
}

static int choose_variant(void) {
    if (is_keyed() && layout.elements && !ONE_IN(3)) return INDEX;
    bool is_pair = entry->kind == ICPATCH_PAIR_LOAD || entry->kind == ICPATCH_PAIR_CALL;
    return is_keyed() || is_pair ? (int)BELOW(2) : 0;
}

// The life of one cell. It gives whether its first case hit inline.
static bool run_cell(icpatch_thread *thread) {
    for (int subject = 0; subject < SUBJECTS; subject++)
        for (int variant = 0; variant <= INDEX; variant++) choose_case(subject, variant);
    int first = (int)BELOW(SUBJECTS), variant = choose_variant();
    choose_access(first, variant, true);
    compare();
    EQ(calls.runs, 1);
    choose_access(first, variant, true);
    bool hits = is_inline(compare());
    EQ(calls.runs, !hits);

    uint64_t spread = ANY(1, 2, 4, SUBJECTS + 1);
    for (int step = 0; step < 24; step++) {
        int subject = ONE_IN(2) ? first : (first + (int)BELOW(spread)) % (SUBJECTS + 1);
        choose_access(subject, ONE_IN(2) ? variant : choose_variant(), false);
        compare();
        if (thread && ONE_IN(2)) OK(icpatch_safepoint(thread));
        if (!ONE_IN(10)) continue;
        subject = entry->kind >= ICPATCH_GLOBAL ? 0 : subject % SUBJECTS;
        for (int variant = 0; variant <= INDEX; variant++) choose_case(subject, variant);
        OK(icpatch_invalidate(cache, VALIDITY[subject]));
    }
    OK(icpatch_free_cells(cache, &cell, 1));
    OK(icpatch_invalidate_all(cache));
    return hits;
}

int main(void) {
    const char *asked = getenv("ICPATCH_SEEDS");
    uint64_t seeds = asked ? strtoull(asked, NULL, 10) : 1000;
    unsigned inline_hits[COUNT(TABLE)][2] = {{0}};
    // A site that never waits makes every answer foreseeable.
    const icpatch_options *options =
        ICPATCH_MAKE(icpatch_options, .strategy = ICPATCH_DATA, .warm_up = ICPATCH_NONE,
                     .back_off_after = 255, .table_bits = 4);
    for (uint64_t seed = 0; seed < seeds; seed++) {
        ROW("seed %" PRIu64, random_state = seed);
        choose_layout();
        host = (icpatch_host){.size = sizeof host,
                              .layout = &layout,
                              .shared = seed % 2,
                              .lookup = lookup,
                              .perform = perform,
                              .call = call,
                              .resolve = resolve,
                              .write_barrier = ONE_IN(4) ? NULL : write_barrier};
        icpatch_thread *thread = NULL;
        OK(icpatch_new(&host, &host, options, &cache));
        if (host.shared) OK(icpatch_register_thread(cache, &thread));
        for (entry = TABLE; entry < TABLE + COUNT(TABLE); entry++) {
            ROW("seed %" PRIu64 ", icpatch_%s", seed, entry->name);
            inline_hits[entry - TABLE][host.shared] += run_cell(thread);
        }
        icpatch_unregister_thread(thread);
        icpatch_free(cache);
    }
    for (size_t i = 0; i < COUNT(TABLE); i++) CHECK(inline_hits[i][0] && inline_hits[i][1]);
}
