// The cache that a VM's author would write: each site remembers the last shape that it saw.

typedef struct {
    Shape *shape, *next;
    uintptr_t found;
} Site;

static Site *all_sites;
static size_t site_count;

#define MISSES(site, shape) __builtin_expect((site)->shape != (shape), 0)

static inline Value load(Site *site, Value receiver, Symbol name) {
    Shape *shape = shape_of(receiver, name);
    if (MISSES(site, shape)) site->found = need_offset(shape, name), site->shape = shape;
    return FIELD(OBJECT(receiver), site->found);
}

// It always writes the shape, so that one test serves a store that adds a field too.
static inline void store(Site *site, Value receiver, Symbol name, Value value) {
    Shape *shape = shape_of(receiver, name);
    if (MISSES(site, shape)) {
        Shape *next = need_shape_with(shape, name);
        *site = (Site){shape, next, offset_in(next, name)};
    }
    FIELD(OBJECT(receiver), site->found) = value;
    OBJECT(receiver)->shape = site->next;
}

static inline uintptr_t method_for(Site *site, Value receiver, Symbol name) {
    Shape *shape = shape_of(receiver, name);
    if (MISSES(site, shape)) site->found = need_method(shape, name), site->shape = shape;
    return site->found;
}

static void open_cache(Site *sites, size_t count) {
    all_sites = sites, site_count = count;
}

static void close_cache(void) {
}

static void method_changed(Symbol name) {
    memset(all_sites, 0, site_count * sizeof(Site));
}

static void forget_unmarked_shapes(void) {
    for (Site *site = all_sites; site < all_sites + site_count; site++)
        if (site->shape && (!site->shape->is_marked || (site->next && !site->next->is_marked)))
            *site = (Site){0};
}
