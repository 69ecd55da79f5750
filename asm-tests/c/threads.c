// Threads run the cells and machine code of a shared cache, while another changes a method.

#include "assembler.h"
#include <pthread.h>
#include <sched.h>

enum { THREADS = 3, VERSIONS = 200, METHOD_MAP = 9 };
static const uint64_t METHODS = 70;

// The method's value, and the latest value whose invalidation has returned.
static uint64_t version, settled;
static unsigned long rounds;
static icpatch_cell method_cell, field_cell, store_cell;
static Function method_site, field_site;

#define READ(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define WRITE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)

static void lookup_method(void *self, const icpatch_lookup *it) {
    if (it->map != METHOD_MAP) lookup(self, it);
    else
        OK(icpatch_found(it, ICPATCH_MAKE(icpatch_case, .action = ICPATCH_CONSTANT,
                                          .word = READ(version), .validity = &METHODS,
                                          .validity_count = 1)));
}

static uint64_t perform_truly(void *self, const icpatch_access *it) {
    Object *object = (Object *)it->receiver;
    CHECK(self == &vm);
    if (it->kind == ICPATCH_STORE) return object->fields[object->map % 4] = it->value;
    return object->map == METHOD_MAP ? READ(version) : object->fields[object->map % 4];
}

static void *work(void *hits) {
    icpatch_thread *thread;
    OK(icpatch_register_thread(vm.cache, &thread));
    EQ(*icpatch_error(), 0);
    for (uint64_t round = 0; READ(settled) < VERSIONS; round++) {
        uint64_t oldest = READ(settled);
        Object object = {.map = METHOD_MAP};
        icpatch_answer method =
            icpatch_load_method(&host, vm.cache, &method_cell, WORD(&object), NAME);
        uint64_t from_code = method_site(WORD(&object), 0, 0), newest = READ(version);
        CHECK(oldest <= value_of(method) && method.value <= newest);
        CHECK(oldest <= from_code && from_code <= newest);
        *(unsigned *)hits += method.action == ICPATCH_CONSTANT;

        object.map = 1 + round % 8;
        OK(icpatch_store(&host, vm.cache, &store_cell, WORD(&object), NAME, round).status);
        EQ(object.fields[object.map % 4], round);
        EQ(value_of(icpatch_load(&host, vm.cache, &field_cell, WORD(&object), NAME)), round);
        EQ(field_site(WORD(&object), 0, 0), round);

        __atomic_fetch_add(&rounds, 1, __ATOMIC_SEQ_CST);
        OK(icpatch_safepoint(thread));
        if (round % 16) continue;
        OK(icpatch_step_out(thread));
        sched_yield();
        OK(icpatch_step_in(thread));
    }
    icpatch_unregister_thread(thread);
    return NULL;
}

int main(void) {
    host.shared = true;
    host.lookup = lookup_method;
    host.perform = perform_truly;
    start(NULL);
    method_site = callable(ICPATCH_LOAD, NULL);
    field_site = callable(ICPATCH_LOAD, NULL);
    OK(icpatch_step_out(vm.thread));
    // This thread's error is not another's.
    BAD("cache", icpatch_invalidate_all(NULL));

    pthread_t threads[THREADS];
    unsigned hits[THREADS] = {0}, total = 0;
    for (int i = 0; i < THREADS; i++) EQ(pthread_create(&threads[i], NULL, work, &hits[i]), 0);
    for (uint64_t next = 1; next <= VERSIONS; next++) {
        for (unsigned long until = READ(rounds) + 50; READ(rounds) < until;) sched_yield();
        WRITE(version, next);
        OK(next % 4 ? icpatch_invalidate(vm.cache, METHODS) : icpatch_invalidate_all(vm.cache));
        WRITE(settled, next);
    }
    for (int i = 0; i < THREADS; i++) {
        EQ(pthread_join(threads[i], NULL), 0);
        total += hits[i];
    }
    CHECK(total > 0);

    // A thread may outlive its cache.
    icpatch_thread *thread;
    OK(icpatch_register_thread(vm.cache, &thread));
    stop();
    OK(icpatch_safepoint(thread));
    icpatch_unregister_thread(thread);
}
