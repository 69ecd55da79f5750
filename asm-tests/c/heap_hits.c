// The header's inline hits do just what the library does, under layouts with narrow slots and growable
// arrays, and for cases that add through an address, call a field or have a second guard.
// It is linked with `--wrap=icpatch_run` and `--wrap=icpatch_try_run`.

// With sanitizers, copies of a hit for any layout are slow to compile.
#define always_inline unused

#include "check.h"

static uint64_t random_state;
static uint64_t below(uint64_t limit) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 33) % limit;
}

enum { SLOTS = 3, MAPS = 6, NAME = 0x100, HOLE = 0x34, PERFORMED = 0x5100 };

// Fields and elements share one storage.
typedef struct {
    uint32_t length, capacity;
    uint64_t next, slots[2 * SLOTS];
} Block;

typedef struct {
    uint32_t map, flags;
    uint64_t version, fields[SLOTS];
    Block own, first, second;
} Object;

static struct {
    uint64_t version;
    Object receiver, holder;
} heap, before, after;

static icpatch_storage fields, elements;
static icpatch_layout layout;
static icpatch_host host;
static icpatch_cache *cache;
static icpatch_case cases[MAPS];
static unsigned library_calls, barriers;

#define WRAP(name, parameters, arguments)                                                          \
    icpatch_answer __real_##name parameters;                                                       \
    icpatch_answer __wrap_##name parameters {                                                      \
        library_calls++;                                                                           \
        return __real_##name arguments;                                                            \
    }
#define PARAMETERS icpatch_cache *a, icpatch_cell *b, icpatch_kind c, uint64_t d, uint64_t e, uint64_t f
WRAP(icpatch_run, (PARAMETERS), (a, b, c, d, e, f))
WRAP(icpatch_try_run, (PARAMETERS, icpatch_missed *g), (a, b, c, d, e, f, g))

static void lookup(void *vm, const icpatch_lookup *it) {
    CHECK(vm == &host);
    OK(icpatch_found(it, &cases[it->map]));
}

static uint64_t perform(void *vm, const icpatch_access *it) {
    return vm && it ? PERFORMED : 0;
}

static size_t resolve(void *vm, const icpatch_access *it, uint64_t *callee) {
    return *callee = perform(vm, it);
}

static uint64_t call(void *vm, const icpatch_accessor *it) {
    return vm ? it->accessor + it->receiver + it->value + it->kind : 0;
}

static void write_barrier(void *vm, uint64_t receiver, uint64_t value) {
    barriers += vm && receiver == WORD(&heap.receiver) + layout.tag_bits && value + 1;
}

static icpatch_narrow any_narrow(void) {
    const icpatch_narrow all[] = {{true, 0, 0}, {true, 1, 1}, {true, 3, 1ull << 40}, {true, 32, 0}};
    return all[below(COUNT(all))];
}

static void choose_layout(void) {
    const icpatch_narrow NONE = {false, 0, 0}, POINTERS = {true, 3, WORD(&heap) - 8};
    elements = (icpatch_storage){.size = sizeof elements,
                                 .first_hop = offsetof(Object, own.next),
                                 .start = offsetof(Block, slots)};
    elements.has_second_hop = below(2);
    elements.second_hop = elements.has_second_hop ? offsetof(Block, next) : 0;
    elements.nullable = below(2);
    elements.stride = below(3) ? 0 : 16;
    elements.compressed = below(2) ? NONE : any_narrow();
    elements.compressed_pointers = below(2) ? NONE : POINTERS;
    if (!below(3)) elements.has_hole = true, elements.hole = HOLE;
    icpatch_block block = (icpatch_block)below(2 + elements.has_second_hop);
    int32_t at = block == ICPATCH_IN_OBJECT ? offsetof(Object, own) : 0;
    elements.length = (icpatch_count){4, block, at};
    elements.capacity = (icpatch_count){4, block, at + 4};
    fields = elements;
    fields.proven_by_map = below(2);
    layout = (icpatch_layout){.size = sizeof layout, .tag_mask = 1, .map_bytes = 4, .index_mask = 1,
                              .index_bits = 1, .index_shift = 1, .out_of_line = &fields,
                              .elements = &elements, .compressed = elements.compressed};
    layout.tag_bits = below(2);
    layout.only_out_of_line = below(2);
    layout.narrow = any_narrow();
}

static uint64_t pointer_to(const Block *block) {
    return fields.compressed_pointers.used ? (WORD(block) - WORD(&heap) + 8) / 8 : WORD(block);
}

static void fill(Object *object, uint32_t map) {
    *object = (Object){.map = map, .flags = 1, .version = 1ull << 63};
    uint32_t length = (uint32_t)below(SLOTS + 1), capacity = length + (length < SLOTS && below(4));
    Block *blocks[] = {&object->own, &object->first, &object->second};
    for (size_t i = 0; i < 3; i++) {
        *blocks[i] = (Block){length, capacity, i < 2 ? pointer_to(blocks[i + 1]) : 0, {0}};
        for (size_t slot = 0; slot < 2 * SLOTS; slot++)
            blocks[i]->slots[slot] = below(5) ? below(1 << 30) << 31 | slot : HOLE;
        object->fields[i] = below(1 << 30) << 31 | i;
    }
    if (fields.nullable && !fields.proven_by_map && !below(8)) object->own.next = 0;
}

// An entry point, and what it takes after its cell.
#define ENTRIES(X)                                                                                 \
    X(load, LOAD, receiver, name)                                                                  \
    X(load_inherited, LOAD, receiver, name)                                                        \
    X(store, STORE, receiver, name, value)                                                         \
    X(store_new, STORE, receiver, name, value)                                                     \
    X(keyed_load, KEYED_LOAD, receiver, name)                                                      \
    X(keyed_store, KEYED_STORE, receiver, name, value)                                             \
    X(inherited_address, ADDRESS, receiver, name)                                                  \
    X(write_address, WRITE_ADDRESS, receiver, name)                                                \
    X(write_address_new, WRITE_ADDRESS, receiver, name)                                            \
    X(keyed_write_address, KEYED_WRITE_ADDRESS, receiver, name)                                    \
    X(call, CALL, receiver, name)                                                                  \
    X(global, GLOBAL, name)                                                                        \
    X(global_write_address, GLOBAL_WRITE_ADDRESS, name)                                            \
    X(global_call, GLOBAL_CALL, name)

static icpatch_cell cell;
static uint64_t receiver, name, value;

#define DEFINE(entry, kind, ...)                                                                   \
    static icpatch_answer run_##entry(void) {                                                      \
        return icpatch_##entry(&host, cache, &cell, __VA_ARGS__);                                  \
    }
ENTRIES(DEFINE)
#define DESCRIBE(entry, kind, ...) {run_##entry, ICPATCH_##kind},
static const struct Entry {
    icpatch_answer (*run)(void);
    icpatch_kind kind;
} TABLE[] = {ENTRIES(DESCRIBE)};

#define IS(kind, ...) is_among(kind, (icpatch_kind[]){__VA_ARGS__, ICPATCH_INVALIDATION_POINT})
static bool is_among(icpatch_kind kind, const icpatch_kind *kinds) {
    return *kinds != ICPATCH_INVALIDATION_POINT && (*kinds == kind || is_among(kind, kinds + 1));
}
#define KEYED ICPATCH_KEYED_LOAD, ICPATCH_KEYED_STORE, ICPATCH_KEYED_WRITE_ADDRESS
#define GLOBALS ICPATCH_GLOBAL, ICPATCH_GLOBAL_WRITE_ADDRESS, ICPATCH_GLOBAL_CALL

static icpatch_case any_case(icpatch_kind kind) {
    icpatch_case it = {.size = sizeof it, .word = 7, .tag = (uint8_t)below(2)};
    bool calls = IS(kind, ICPATCH_CALL, ICPATCH_GLOBAL_CALL), is_global = IS(kind, GLOBALS);
    switch (below(6)) {
    case 0: it.second_guard = (icpatch_second_guard){8, 0, &heap.version, 0, 1ull << 40}; break;
    case 1: it.second_guard = (icpatch_second_guard){4, 0, &heap.version, 2, 0}; break;
    case 2: if (!is_global) it.second_guard = (icpatch_second_guard){4, 4, NULL, 3, 1}; break;
    }
    if (IS(kind, KEYED)) {
        it.action = kind != ICPATCH_KEYED_LOAD && below(3) ? ICPATCH_APPEND : ICPATCH_ELEMENT;
        return it;
    } else if (!calls && !below(6)) {
        it.action = ICPATCH_ACCESSOR;
        return it;
    }
    it.action = ICPATCH_FIELD;
    if (IS(kind, ICPATCH_STORE, ICPATCH_WRITE_ADDRESS)) it.action = below(2) ? ICPATCH_TRANSITION : ICPATCH_FIELD;
    else if (is_global || below(2)) it.action = ICPATCH_INHERITED, it.word = WORD(&heap.holder) + layout.tag_bits;
    it.calling = calls ? 0x7a : 0;
    it.out_of_line = below(2);
    it.narrow = !it.out_of_line && !calls && below(2);
    it.slot = (int64_t)below(SLOTS);
    if (!it.out_of_line) it.slot = offsetof(Object, fields) + it.slot * (it.narrow || layout.compressed.used ? 4 : 8);
    return it;
}

// How often each action has hit inline, through an entry point and through `icpatch_try`.
static unsigned inline_hits[2][ICPATCH_CONTINUE];

static void compare(const struct Entry *entry, bool is_settled) {
    icpatch_kind kind = entry->kind;
    before = heap, barriers = 0;
    icpatch_answer wanted = icpatch_run(cache, &cell, kind, receiver, name, value);
    unsigned wanted_barriers = barriers;
    after = heap;
    for (int tries = 0; tries < 2; tries++) {
        icpatch_missed missed;
        heap = before, barriers = library_calls = 0;
        icpatch_answer got = tries ? icpatch_try(&host, cache, &cell, kind, receiver, name, value, &missed) : entry->run();
        OK(got.status);
        CHECK(memcmp(&heap, &after, sizeof heap) == 0);
        EQ(got.action, wanted.action);
        EQ(got.tag, wanted.tag);
        EQ(barriers, wanted_barriers);
        if (tries && got.action == ICPATCH_ACCESSOR) EQ(got.value, 7);
        else if (!tries || got.action != ICPATCH_UNCACHED) {
            if (!IS(kind, ICPATCH_STORE, ICPATCH_KEYED_STORE)) EQ(got.value, wanted.value);
            EQ(got.callee, wanted.callee);
        }
        if (is_settled) EQ(library_calls, wanted.action == ICPATCH_UNCACHED);
        inline_hits[tries][got.action] += !library_calls;
    }
}

static void run_cell(const struct Entry *entry, icpatch_thread *thread) {
    uint64_t maps = 1 + below(MAPS - 1);
    for (size_t map = 0; map < MAPS; map++) cases[map] = any_case(entry->kind);
    for (int step = 0; step < 16; step++) {
        fill(&heap.receiver, step < 4 ? 1 : 1 + (uint32_t)below(maps));
        fill(&heap.holder, 1);
        heap.version = 1ull << 40;
        // Then no guard holds.
        if (!below(6)) heap.version += 2, heap.receiver.flags = 3;
        icpatch_narrow fitting = below(2) ? layout.narrow : layout.compressed;
        receiver = IS(entry->kind, GLOBALS) ? 0 : WORD(&heap.receiver) + layout.tag_bits;
        name = IS(entry->kind, KEYED) ? below(SLOTS + 1) << 1 | 1 : NAME;
        value = (below(1 << 30) << fitting.shift) + fitting.addend + !below(8);
        if (!IS(entry->kind, ICPATCH_STORE, ICPATCH_KEYED_STORE)) value = 0;
        compare(entry, step < 4 && !thread);
        if (thread) OK(icpatch_safepoint(thread));
    }
    OK(icpatch_free_cells(cache, &cell, 1));
    OK(icpatch_invalidate_all(cache));
}

int main(void) {
    const icpatch_options *options =
        ICPATCH_MAKE(icpatch_options, .strategy = ICPATCH_DATA, .warm_up = ICPATCH_NONE,
                     .back_off_after = 255, .one_adder_at_a_time = true);
    for (uint64_t seed = 0; seed < 400; seed++) {
        random_state = seed;
        choose_layout();
        host = (icpatch_host){.size = sizeof host, .layout = &layout, .shared = seed % 2, .lookup = lookup,
                              .perform = perform, .call = call, .resolve = resolve, .write_barrier = write_barrier};
        icpatch_thread *thread = NULL;
        OK(icpatch_new(&host, &host, options, &cache));
        if (host.shared) OK(icpatch_register_thread(cache, &thread));
        for (size_t i = 0; i < COUNT(TABLE); i++) {
            ROW("seed %" PRIu64 ", entry %zu", seed, i);
            run_cell(&TABLE[i], thread);
        }
        icpatch_unregister_thread(thread);
        icpatch_free(cache);
    }
    const icpatch_action ACTIONS[] = {ICPATCH_FIELD, ICPATCH_INHERITED, ICPATCH_ACCESSOR,
                                      ICPATCH_TRANSITION, ICPATCH_ELEMENT, ICPATCH_TARGET};
    for (size_t i = 0; i < COUNT(ACTIONS); i++) CHECK(inline_hits[0][ACTIONS[i]] && inline_hits[1][ACTIONS[i]]);
}
