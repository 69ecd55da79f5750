// Values, classes and shapes, and the lookups that a cache saves.

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// An integer has its low bit set. Any other value points to an object.
typedef uint64_t Value;
#define INTEGER(n) ((Value)(n) << 1 | 1)
#define IS_INTEGER(value) ((value)&1)
#define OBJECT(value) ((Object *)(uintptr_t)(value))

// An interned name. Symbols count from 1, so each is its own hash.
typedef uint32_t Symbol;
static char symbols[256][32];

enum { MOST_FIELDS = 7, TABLE_SIZE = 32 };

// Open addressing. An entry's name stays when its value is cleared.
typedef struct {
    Symbol name;
    uintptr_t value;
} Entry;
typedef Entry Table[TABLE_SIZE];

typedef struct Class {
    struct Class *parent;
    struct Shape *empty;
    Table methods;
} Class;

// Which fields an object has. An object gains them one by one, and each time takes another shape.
typedef struct Shape {
    Class *class;
    struct Shape *parent, *older;
    Symbol last;
    uint32_t count;
    bool is_marked;
    Table offsets, children;
} Shape;

typedef struct {
    Shape *shape;
    Value fields[MOST_FIELDS];
} Object;

#define FIELD(object, offset) (*(Value *)((char *)(object) + (offset)))

static Shape *newest_shape;
static jmp_buf on_error;

__attribute__((noreturn, cold)) static void fail(const char *problem, Symbol name) {
    printf("error: %s %s\n", problem, symbols[name]);
    longjmp(on_error, 1);
}

static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) abort();
    return memory;
}

static Symbol intern(const char *text) {
    Symbol symbol = 1;
    while (symbols[symbol][0] && strcmp(symbols[symbol], text)) symbol++;
    snprintf(symbols[symbol], sizeof symbols[0], "%s", text);
    return symbol;
}

// The entry for `name`, or the empty one where it would go.
static inline Entry *find(Table table, Symbol name) {
    unsigned at = name % TABLE_SIZE;
    while (table[at].name != name && table[at].name) at = (at + 1) % TABLE_SIZE;
    return &table[at];
}

static void put(Table table, Symbol name, uintptr_t value) {
    *find(table, name) = (Entry){name, value};
}

static Shape *new_shape(Class *class) {
    Shape *shape = allocate(sizeof *shape);
    *shape = (Shape){.class = class, .older = newest_shape};
    return newest_shape = shape;
}

// These three give 0 where there is no such thing.
static inline uintptr_t offset_in(Shape *shape, Symbol name) {
    return find(shape->offsets, name)->value;
}

static inline uintptr_t method_in(Shape *shape, Symbol name) {
    uintptr_t method = 0;
    for (Class *class = shape->class; class && !method; class = class->parent)
        method = find(class->methods, name)->value;
    return method;
}

// The shape that an object has after a store to `name`.
static inline Shape *shape_with(Shape *shape, Symbol name) {
    if (offset_in(shape, name)) return shape;
    Shape *child = (Shape *)find(shape->children, name)->value;
    if (child || shape->count == MOST_FIELDS) return child;
    child = new_shape(shape->class);
    child->parent = shape, child->last = name, child->count = shape->count + 1;
    memcpy(child->offsets, shape->offsets, sizeof(Table));
    put(child->offsets, name, offsetof(Object, fields) + shape->count * sizeof(Value));
    put(shape->children, name, (uintptr_t)child);
    return child;
}

static inline Shape *shape_of(Value receiver, Symbol name) {
    if (IS_INTEGER(receiver)) fail("an integer has no", name);
    return OBJECT(receiver)->shape;
}

// These three raise an error instead.
static inline uintptr_t need_offset(Shape *shape, Symbol name) {
    uintptr_t offset = offset_in(shape, name);
    if (!offset) fail("no field", name);
    return offset;
}

static inline uintptr_t need_method(Shape *shape, Symbol name) {
    uintptr_t method = method_in(shape, name);
    if (!method) fail("no method", name);
    return method;
}

static inline Shape *need_shape_with(Shape *shape, Symbol name) {
    Shape *next = shape_with(shape, name);
    if (!next) fail("no room for", name);
    return next;
}

static inline Value load_uncached(Value receiver, Symbol name) {
    return FIELD(OBJECT(receiver), need_offset(shape_of(receiver, name), name));
}

static inline void store_uncached(Value receiver, Symbol name, Value value) {
    Shape *shape = need_shape_with(shape_of(receiver, name), name);
    FIELD(OBJECT(receiver), offset_in(shape, name)) = value;
    OBJECT(receiver)->shape = shape;
}
