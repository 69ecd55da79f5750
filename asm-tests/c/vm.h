// A VM whose lookups a test scripts, and which notes what it is asked to do.

#ifndef VM_H
#define VM_H

#include "check.h"

typedef struct {
    uint32_t map, dirty;
    uint64_t fields[4];
    uint64_t *spilt, *elements;
    uint64_t length, capacity;
} Object;

enum { INTEGER_MAP = 15, MAPS, NAME = 0x100, PERFORMED = 0x5100, RESOLVED = 0x5200 };

#define INTEGER(n) ((uint64_t)(n) << 1 | 1)
#define FIELD(n) (8 + 8 * (n))
#define CASE(...) (*ICPATCH_MAKE(icpatch_case, __VA_ARGS__))

static struct {
    icpatch_cache *cache;
    // The main thread, if the cache is shared.
    icpatch_thread *thread;
    // By map, or by first word.
    icpatch_case cases[MAPS];
    size_t resolves_to;
    bool asks_for_site, asks_for_access_site;
    // Runs inside `perform`, `call` and `resolve`.
    void (*user_code)(const icpatch_registers *registers);
} vm;

static __thread struct {
    unsigned lookups, performs, calls, resolves, barriers;
    icpatch_lookup lookup;
    uint64_t lookup_site, access_site;
    icpatch_access access;
    icpatch_accessor accessor;
    uint64_t barrier[2];
} seen;

static void lookup(void *self, const icpatch_lookup *lookup) {
    CHECK(self == &vm);
    seen.lookups++;
    seen.lookup = *lookup;
    if (vm.asks_for_site) OK(icpatch_lookup_site(lookup, &seen.lookup_site));
    const icpatch_case *found = &vm.cases[lookup->map % MAPS];
    if (found->size) OK(icpatch_found(lookup, found));
}

static void run_user_code(void *self, const icpatch_registers *registers) {
    CHECK(self == &vm);
    if (vm.user_code) vm.user_code(registers);
}

static uint64_t perform(void *self, const icpatch_access *access) {
    seen.performs++;
    seen.access = *access;
    if (vm.asks_for_access_site) OK(icpatch_access_site(access, &seen.access_site));
    run_user_code(self, access->registers);
    return PERFORMED;
}

static uint64_t call(void *self, const icpatch_accessor *accessor) {
    seen.calls++;
    seen.accessor = *accessor;
    run_user_code(self, accessor->registers);
    return accessor->accessor + 1;
}

static size_t resolve(void *self, const icpatch_access *access, uint64_t *callee) {
    seen.resolves++;
    seen.access = *access;
    if (vm.asks_for_access_site) OK(icpatch_access_site(access, &seen.access_site));
    run_user_code(self, access->registers);
    *callee = RESOLVED;
    return vm.resolves_to;
}

static void write_barrier(void *self, uint64_t receiver, uint64_t value) {
    CHECK(self == &vm);
    seen.barriers++;
    seen.barrier[0] = receiver;
    seen.barrier[1] = value;
}

static const icpatch_storage SPILT = {.size = sizeof SPILT, .first_hop = offsetof(Object, spilt)};
static const icpatch_storage ELEMENTS = {
    .size = sizeof ELEMENTS,
    .first_hop = offsetof(Object, elements),
    .length = {8, ICPATCH_IN_OBJECT, offsetof(Object, length)},
    .capacity = {8, ICPATCH_IN_OBJECT, offsetof(Object, capacity)}};
static const icpatch_immediate INTEGERS = {
    .size = sizeof INTEGERS, .map = INTEGER_MAP, .mask = 1, .bits = 1};
static const icpatch_layout LAYOUT = {.size = sizeof LAYOUT,
                                      .tag_mask = 1,
                                      .nonzero = true,
                                      .map_bytes = 4,
                                      .out_of_line = &SPILT,
                                      .elements = &ELEMENTS,
                                      .index_mask = 1,
                                      .index_bits = 1,
                                      .index_shift = 1,
                                      .immediates = &INTEGERS,
                                      .immediate_count = 1};

static icpatch_host host = {.size = sizeof host,
                            .layout = &LAYOUT,
                            .lookup = lookup,
                            .perform = perform,
                            .call = call,
                            .resolve = resolve,
                            .write_barrier = write_barrier};

// With no warm-up, a site learns at its first run.
#define EAGER(...) ICPATCH_MAKE(icpatch_options, .warm_up = ICPATCH_NONE, __VA_ARGS__)

static inline void stop(void) {
    icpatch_unregister_thread(vm.thread);
    icpatch_free(vm.cache);
    memset(&vm, 0, sizeof vm);
    memset(&seen, 0, sizeof seen);
}

// Makes a fresh cache, in which the maps 1 to 8 have their field at `FIELD(map % 4)`.
static inline void start(const icpatch_options *options) {
    stop();
    OK(icpatch_new(&host, &vm, options ? options : EAGER(), &vm.cache));
    if (host.shared) OK(icpatch_register_thread(vm.cache, &vm.thread));
    for (int map = 1; map <= 8; map++)
        vm.cases[map] = CASE(.action = ICPATCH_FIELD, .slot = FIELD(map % 4));
}

// Loads from an object whose fields are 10 to 13.
static inline uint64_t load(icpatch_cell *cell, uint32_t map, uint64_t name) {
    Object object = {.map = map, .fields = {10, 11, 12, 13}};
    return value_of(icpatch_load(&host, vm.cache, cell, WORD(&object), name));
}

static inline uint64_t site_of(const icpatch_cell *cell) {
    uint64_t site;
    OK(icpatch_site_of(vm.cache, cell, &site));
    return site;
}

// What a site has learnt. Of `how`, the first validity cell is kept.
typedef struct {
    icpatch_state state;
    size_t count;
    icpatch_cached cached[8];
    icpatch_case how[8];
    uint64_t validity[8];
} Learnt;

static inline void note_case(void *context, const icpatch_cached *cached) {
    Learnt *learnt = context;
    CHECK(learnt->count < COUNT(learnt->cached));
    if (cached->how->validity_count) learnt->validity[learnt->count] = cached->how->validity[0];
    learnt->how[learnt->count] = *cached->how;
    learnt->cached[learnt->count++] = *cached;
}

static inline Learnt learnt(uint64_t site) {
    Learnt learnt = {.count = 0};
    OK(icpatch_feedback(vm.cache, site, &learnt.state, note_case, &learnt));
    return learnt;
}

static inline icpatch_ticket now(void) {
    icpatch_ticket ticket;
    OK(icpatch_take_ticket(vm.cache, &ticket));
    return ticket;
}

// Runs `test` with an exclusive host, and then with a shared one.
static inline void in_both_modes(void (*test)(void)) {
    for (int shared = 0; shared < 2; shared++) {
        host.shared = shared;
        test();
    }
    host.shared = false;
}

// Lets a shared cache finish freeing what it has taken out.
static inline void pass_grace_period(void) {
    if (vm.thread) OK(icpatch_safepoint(vm.thread));
    size_t waiting;
    OK(icpatch_reclaim(vm.cache, &waiting));
    EQ(waiting, 0);
}

#endif
