// icpatch's cells. With ICPATCH_TRACE in the environment, they say what they learn.

#include <icpatch.h>

typedef icpatch_cell Site;

static icpatch_cache *cache;

static void check(icpatch_status status) {
    if (status == ICPATCH_OK) return;
    fprintf(stderr, "icpatch: %s\n", icpatch_error());
    exit(1);
}

// A name's validity word is the name itself: defining any method of that name ends it.
static void lookup(void *vm, const icpatch_lookup *lookup) {
    Shape *shape = (Shape *)(uintptr_t)lookup->map;
    icpatch_case found = {.size = sizeof found};
    if (lookup->kind == ICPATCH_CALL) {
        if (!(found.word = method_in(shape, lookup->name))) return;
        found.action = ICPATCH_TARGET;
        found.validity = &lookup->name, found.validity_count = 1;
    } else {
        Shape *next = lookup->kind == ICPATCH_STORE ? shape_with(shape, lookup->name) : shape;
        if (!next || !(found.slot = offset_in(next, lookup->name))) return;
        found.action = next == shape ? ICPATCH_FIELD : ICPATCH_TRANSITION;
        found.word = (uintptr_t)next;
    }
    check(icpatch_found(lookup, &found));
}

// These two may leave by longjmp.
static uint64_t perform(void *vm, const icpatch_access *access) {
    if (access->kind == ICPATCH_LOAD) return load_uncached(access->receiver, access->name);
    store_uncached(access->receiver, access->name, access->value);
    return 0;
}

static size_t resolve(void *vm, const icpatch_access *access, uint64_t *callee) {
    return need_method(shape_of(access->receiver, access->name), access->name);
}

static const char *name_of(void *vm, uint64_t name, size_t *length) {
    return symbols[name];
}

static const icpatch_layout LAYOUT = {
    .size = sizeof LAYOUT,
    .tag_mask = 1,
    .map_offset = offsetof(Object, shape),
    .map_bytes = sizeof(Shape *),
    .maps_are_nonzero = true,
};

static const icpatch_host HOST = {
    .size = sizeof HOST,
    .layout = &LAYOUT,
    .lookup = lookup,
    .perform = perform,
    .resolve = resolve,
    .name = name_of,
};

static inline Value load(Site *site, Value receiver, Symbol name) {
    return icpatch_load(&HOST, cache, site, receiver, name).value;
}

static inline void store(Site *site, Value receiver, Symbol name, Value value) {
    icpatch_store(&HOST, cache, site, receiver, name, value);
}

static inline uintptr_t method_for(Site *site, Value receiver, Symbol name) {
    return icpatch_call(&HOST, cache, site, receiver, name).value;
}

static void open_cache(Site *sites, size_t count) {
    const icpatch_log *log = ICPATCH_MAKE(icpatch_log, .format = ICPATCH_TEXT);
    bool traces = getenv("ICPATCH_TRACE") != NULL;
    const icpatch_options *options = ICPATCH_MAKE(icpatch_options, .strategy = ICPATCH_DATA,
                                                  .logs = traces ? log : NULL, .log_count = traces);
    check(icpatch_new(&HOST, NULL, options, &cache));
}

static void close_cache(void) {
    icpatch_free(cache);
}

static void method_changed(Symbol name) {
    check(icpatch_invalidate(cache, name));
}

static void drop_if_unmarked(void *context, icpatch_held *held) {
    if (held->what == ICPATCH_HOLDS_MAP)
        held->is_dead = !((Shape *)(uintptr_t)held->word)->is_marked;
}

static void forget_unmarked_shapes(void) {
    check(icpatch_visit(cache, drop_if_unmarked, NULL));
}
