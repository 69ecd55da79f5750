// A copying collector. It also frees the shapes that no object needs, so a cache has to hear of it.

enum { HEAP_OBJECTS = 1 << 15 };

static Object spaces[2][HEAP_OBJECTS];
static Object *space = spaces[0], *next_free = spaces[0];

// An object that has been copied has no shape, and its first field says where it went.
static void forward(Value *root) {
    if (IS_INTEGER(*root)) return;
    Object *old = OBJECT(*root);
    if (old->shape) {
        *next_free = *old;
        old->shape = NULL, old->fields[0] = (uintptr_t)next_free++;
    }
    *root = old->fields[0];
}

static void free_unmarked_shapes(void) {
    // A child is newer than its parent, so it goes first.
    for (Shape **link = &newest_shape, *shape; (shape = *link);) {
        if (shape->is_marked) {
            shape->is_marked = false, link = &shape->older;
            continue;
        }
        if (shape->parent) put(shape->parent->children, shape->last, 0);
        *link = shape->older;
        free(shape);
    }
}

static void collect(Value *roots, Value *end) {
    next_free = space = spaces[space == spaces[0]];
    while (roots < end) forward(roots++);
    for (Object *object = space; object < next_free; object++) {
        object->shape->is_marked = true;
        for (uint32_t at = 0; at < object->shape->count; at++) forward(&object->fields[at]);
    }
    for (Shape *shape = newest_shape; shape; shape = shape->older) {
        if (!shape->parent) shape->is_marked = true;
        else if (shape->is_marked) shape->parent->is_marked = true;
    }
    forget_unmarked_shapes();
    free_unmarked_shapes();
}

static inline Value new_object(Class *class, Value *roots, Value *end) {
    if (next_free == space + HEAP_OBJECTS) collect(roots, end);
    if (next_free == space + HEAP_OBJECTS) fail("out of memory", 0);
    next_free->shape = class->empty;
    return (uintptr_t)next_free++;
}
