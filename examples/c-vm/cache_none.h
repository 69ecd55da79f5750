// No cache: every access is a lookup.

typedef struct {
    char unused;
} Site;

static inline Value load(Site *site, Value receiver, Symbol name) {
    return load_uncached(receiver, name);
}

static inline void store(Site *site, Value receiver, Symbol name, Value value) {
    store_uncached(receiver, name, value);
}

static inline uintptr_t method_for(Site *site, Value receiver, Symbol name) {
    return need_method(shape_of(receiver, name), name);
}

static void open_cache(Site *sites, size_t count) {
}
static void close_cache(void) {
}
static void method_changed(Symbol name) {
}
static void forget_unmarked_shapes(void) {
}
