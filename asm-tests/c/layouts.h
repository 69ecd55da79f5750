// Random layouts, and random objects that each describes.

#ifndef LAYOUTS_H
#define LAYOUTS_H

#include "check.h"

enum { SLOTS = 4, OBJECT_MAPS = 7, IMMEDIATES = 2 };

// Every block has room for counts, and those that the layout does not name hold noise.
typedef struct {
    uint64_t length, capacity, next;
} Head;

typedef struct {
    Head head;
    uint64_t slots[SLOTS * 128 / 8];
} Block;

typedef struct {
    uint64_t maps[2], fields[SLOTS];
    struct Chain {
        Head head;
        Block hops[2];
    } chains[2];
} Object;

enum { SPILT, ELEMENTS };

static icpatch_layout layout;
static icpatch_storage storages[2];
static icpatch_immediate immediates[IMMEDIATES];
// Those of objects, and then those of immediates.
static uint64_t maps[OBJECT_MAPS + IMMEDIATES];
// What the layout means by its `no_map`, which it may leave out.
static uint64_t no_map;
// The tag of a pointer to a block.
static int32_t skew;
static uint64_t random_state;

// SplitMix64.
static uint64_t noise(void) {
    uint64_t z = random_state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

#define BELOW(n) (noise() % (n))
#define ONE_IN(n) (BELOW(n) == 0)
#define ANY(...) ((uint64_t[]){__VA_ARGS__})[BELOW(COUNT(((uint64_t[]){__VA_ARGS__})))]

static int32_t chain_offset(int which) {
    return (int32_t)(offsetof(Object, chains) + which * sizeof(struct Chain));
}

static icpatch_count choose_count(int which, int32_t offset) {
    icpatch_count count = {ONE_IN(2) ? 4 : 8, ICPATCH_IN_OBJECT, 0};
    count.block = (icpatch_block)BELOW(2u + storages[which].has_second_hop);
    count.offset = offset + (count.block == ICPATCH_IN_OBJECT ? chain_offset(which) : -skew);
    return count;
}

static const icpatch_storage *choose_storage(int which) {
    icpatch_storage *it = &storages[which];
    *it = (icpatch_storage){.size = sizeof *it};
    it->first_hop = chain_offset(which) + (int32_t)offsetof(Head, next);
    it->has_second_hop = ONE_IN(2);
    if (it->has_second_hop) it->second_hop = (int32_t)offsetof(Head, next) - skew;
    it->nullable = ONE_IN(2);
    it->start = (int32_t)offsetof(Block, slots) - skew;
    it->stride = (uint32_t)ANY(0, 8, 16, 128);
    it->has_hole = ONE_IN(2);
    it->reads_hole = ONE_IN(3);
    if (it->has_hole || it->reads_hole) it->hole = ANY(0, UINT64_MAX, 0x123456789a);
    if (it->reads_hole) it->hole_value = noise();
    if (which == ELEMENTS || ONE_IN(2)) it->length = choose_count(which, offsetof(Head, length));
    if (which == ELEMENTS && ONE_IN(2))
        it->capacity = choose_count(which, offsetof(Head, capacity));
    return it;
}

static const struct Tagging {
    uint64_t mask, bits;
    bool nonzero;
    icpatch_immediate immediates[IMMEDIATES];
    // Values that are no objects. Where it can be, one is in both sets, one in the second alone,
    // and one in neither.
    uint64_t values[IMMEDIATES + 1];
} TAGGINGS[] = {
    {0, 0, false, {{0}}, {0}},
    {0, 0, true, {{.last = 0}, {.last = 1}}, {0}},
    {7, 0, true, {{.mask = 3, .bits = 3}, {.first = 0, .last = 7}}, {7, 0, 0x14}},
    {3, 1, false, {{.first = 6, .last = 6}, {.mask = 3, .bits = 2}}, {6, 0x102, 0}},
    {0xffffull << 48,
     0x7ffcull << 48,
     false,
     {{.last = 99}, {.last = 1ull << 62}},
     {99, 1ull << 62, (1ull << 62) + 1}},
    {0xffffull << 48,
     0,
     true,
     {{.first = 0xfffeull << 48, .last = UINT64_MAX}, {.first = 1ull << 49, .last = UINT64_MAX}},
     {0xfffeull << 48, 1ull << 49, 0}},
};
static const struct Tagging *tagging;

static void choose_layout(void) {
    tagging = &TAGGINGS[BELOW(COUNT(TAGGINGS))];
    skew = (int32_t)BELOW(2);
    layout = (icpatch_layout){.size = sizeof layout,
                              .tag_mask = tagging->mask,
                              .tag_bits = tagging->bits,
                              .nonzero = tagging->nonzero};
    layout.map_bytes = ONE_IN(2) ? 4 : 8;
    layout.map_offset = (int32_t)(layout.map_bytes * BELOW(2));
    uint64_t top = layout.map_bytes == 4 ? UINT32_MAX : UINT64_MAX;
    no_map = ANY(0, 1, top, top, 0x1234);
    layout.maps_are_nonzero = !no_map;
    layout.no_map = no_map == top && ONE_IN(2) ? 0 : no_map;
    // Wide maps differ only in their upper halves, and the maps next to `no_map` are in use.
    for (uint64_t i = 0; i < COUNT(maps); i++)
        maps[i] = no_map ^ (i == 0 ? top : layout.map_bytes == 4 ? i : 1 + ((i - 1) << 32));
    if (!ONE_IN(4)) layout.out_of_line = choose_storage(SPILT);
    layout.only_out_of_line = layout.out_of_line && ONE_IN(3);
    layout.reads_hole = !layout.only_out_of_line && ONE_IN(3);
    if (layout.reads_hole) layout.hole = ANY(0, 0xabcdef0123), layout.hole_value = noise();
    layout.max_object_size = (uint32_t)ANY(0, offsetof(Object, chains));
    if (!ONE_IN(5)) {
        static const uint64_t INDICES[][3] = {
            {1, 0, 1}, {7, 5, 3}, {1, 1, 32}, {0xffffffffull << 32, 0x7ff90000ull << 32, 0}};
        const uint64_t *index = INDICES[BELOW(COUNT(INDICES))];
        layout.elements = choose_storage(ELEMENTS);
        layout.index_mask = index[0];
        layout.index_bits = index[1];
        layout.index_shift = (uint8_t)index[2];
    }
    for (int i = 0; i < IMMEDIATES; i++) {
        immediates[i] = tagging->immediates[i];
        immediates[i].size = sizeof *immediates;
        immediates[i].map = maps[OBJECT_MAPS + i];
    }
    layout.immediate_count = (tagging->mask || tagging->nonzero) && !ONE_IN(3) ? IMMEDIATES : 0;
    if (layout.immediate_count) layout.immediates = immediates;
}

static uint64_t index_key(int64_t index) {
    uint64_t bits =
        layout.index_mask >> 32 ? (uint32_t)index : (uint64_t)index << layout.index_shift;
    return bits | layout.index_bits;
}

static void set_map(Object *object, uint64_t map) {
    memcpy((char *)object + layout.map_offset, &map, layout.map_bytes);
}

static Head *head_at(Object *object, int which, icpatch_block block) {
    struct Chain *chain = &object->chains[which];
    return block == ICPATCH_IN_OBJECT ? &chain->head : &chain->hops[block - 1].head;
}

static uint64_t *slot_at(Object *object, int which, int64_t index) {
    const icpatch_storage *it = &storages[which];
    int64_t words = it->stride ? it->stride / 8 : 1;
    return &object->chains[which].hops[it->has_second_hop].slots[index * words];
}

// The place of a count, in its low `bytes` bytes.
#define PLACE(object, which, count) (&head_at(object, which, storages[which].count.block)->count)
#define SET(object, which, count, n)                                                               \
    memcpy(PLACE(object, which, count), &(uint64_t){n}, storages[which].count.bytes)
#define GET(object, which, count)                                                                  \
    (*PLACE(object, which, count) & (storages[which].count.bytes == 4 ? UINT32_MAX : UINT64_MAX))

// A plain object passes every check. Any other may have holes, and short or missing storage.
static void fill(Object *object, uint64_t map, bool is_plain) {
    object->maps[0] = noise();
    object->maps[1] = noise();
    set_map(object, map);
    for (int i = 0; i < SLOTS; i++)
        object->fields[i] = !is_plain && ONE_IN(4) ? layout.hole : noise();
    for (int which = SPILT; which <= ELEMENTS; which++) {
        struct Chain *chain = &object->chains[which];
        if (!(which == SPILT ? layout.out_of_line : layout.elements)) continue;
        for (int block = 0; block < 3; block++)
            *head_at(object, which, block) =
                (Head){ANY(0, UINT64_MAX), ANY(0, UINT64_MAX), WORD(chain->hops + block) + skew};
        uint64_t length = is_plain ? SLOTS : BELOW(SLOTS + 1);
        SET(object, which, length, length);
        SET(object, which, capacity, length + BELOW(SLOTS + 1 - length));
        if (!is_plain && storages[which].nullable && ONE_IN(5)) chain->head.next = 0;
        for (int i = 0; i < SLOTS; i++)
            *slot_at(object, which, i) = !is_plain && ONE_IN(4) ? storages[which].hole : noise();
    }
}

#endif
