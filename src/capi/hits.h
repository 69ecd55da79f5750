// Accesses through cells. Each tests the cell's case, or its row's, in the caller's own code, and
// calls `icpatch_run` if that fails. `host` is the one that the cache was made with. That test
// trusts `host`, `cache`, `cell` and `name`, as a hand-written one would. Without optimisation it is
// left out, so that `icpatch_run` checks every access. Names that end with `_` are not for use.

#if defined(__GNUC__)
// Unless it is folded, an inlined access is 50 KB of code and 10 KB of stack.
#ifdef __OPTIMIZE__
#define ICPATCH_INLINE_ static inline __attribute__((always_inline, unused))
#define ICPATCH_TESTS_INLINE_ 1
#else
#define ICPATCH_INLINE_ static inline __attribute__((unused))
#define ICPATCH_TESTS_INLINE_ 0
#endif
#define ICPATCH_LIKELY_(condition) __builtin_expect(!!(condition), 1)
#define ICPATCH_IN_REGISTER_(variable) __asm__("" : "+r"(variable))
#define ICPATCH_HAS_ATOMICS_ 1
#define ICPATCH_ACQUIRE_(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define ICPATCH_RELEASE_(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
typedef uint32_t __attribute__((may_alias)) icpatch_u32_;
typedef uint64_t __attribute__((may_alias, aligned(8))) icpatch_u64_;
#else
// With no atomics, the cells of a shared cache always call the library.
#define ICPATCH_INLINE_ static inline
#define ICPATCH_TESTS_INLINE_ 1
#define ICPATCH_LIKELY_(condition) (condition)
#define ICPATCH_IN_REGISTER_(variable) (void)0
#define ICPATCH_HAS_ATOMICS_ 0
#define ICPATCH_ACQUIRE_(place) (*(place))
#define ICPATCH_RELEASE_(place, value) (*(place) = (value))
typedef uint32_t icpatch_u32_;
typedef uint64_t icpatch_u64_;
#endif

#define ICPATCH_LOAD_(place) (host->shared ? ICPATCH_ACQUIRE_(place) : *(place))
#define ICPATCH_PEEK_(field) ICPATCH_LOAD_(&cell->field)

ICPATCH_INLINE_ uint64_t icpatch_read_(const icpatch_host *host, uint64_t base, int64_t offset,
                                       size_t bytes) {
    const void *at = (const char *)(uintptr_t)base + offset;
    const icpatch_u32_ *narrow = (const icpatch_u32_ *)at;
    const icpatch_u64_ *wide = (const icpatch_u64_ *)at;
    if (bytes == 4) return host->shared ? ICPATCH_ACQUIRE_(narrow) : *narrow;
    return host->shared ? ICPATCH_ACQUIRE_(wide) : *wide;
}

ICPATCH_INLINE_ void icpatch_write_(const icpatch_host *host, uint64_t base, int64_t offset,
                                    size_t bytes, uint64_t value) {
    void *at = (char *)(uintptr_t)base + offset;
    if (host->shared && bytes == 4) ICPATCH_RELEASE_((icpatch_u32_ *)at, (uint32_t)value);
    else if (host->shared) ICPATCH_RELEASE_((icpatch_u64_ *)at, value);
    else if (bytes == 4) *(icpatch_u32_ *)at = (uint32_t)value;
    else *(icpatch_u64_ *)at = value;
}

ICPATCH_INLINE_ uint64_t icpatch_decode_(const icpatch_narrow *narrow, uint64_t bits) {
    return narrow->used ? (bits << narrow->shift) + narrow->addend : bits;
}

ICPATCH_INLINE_ bool icpatch_is_under_(const icpatch_host *host, const icpatch_count *bound,
                                       icpatch_block block, uint64_t base, uint64_t index) {
    return !bound || bound->bytes == 0 || bound->block != block ||
           ICPATCH_LIKELY_(index < icpatch_read_(host, base, bound->offset, bound->bytes));
}

// Follows `storage` from the object `blocks[0]` to its last block, unless the first pointer is null or
// `index` is not under the bound. With no bound, it checks neither.
ICPATCH_INLINE_ bool icpatch_follow_(const icpatch_host *host, const icpatch_storage *storage,
                                     const icpatch_count *bound, uint64_t blocks[3],
                                     uint64_t index) {
    const icpatch_narrow *pointers = &storage->compressed_pointers;
    size_t bytes = pointers->used ? 4 : sizeof(void *);
    uint64_t bits;
    if (!icpatch_is_under_(host, bound, ICPATCH_IN_OBJECT, blocks[0], index)) return false;
    bits = icpatch_read_(host, blocks[0], storage->first_hop, bytes);
    if (bound && storage->nullable && !ICPATCH_LIKELY_(bits)) return false;
    blocks[2] = blocks[1] = icpatch_decode_(pointers, bits);
    if (!icpatch_is_under_(host, bound, ICPATCH_IN_FIRST_HOP, blocks[1], index)) return false;
    if (!storage->has_second_hop) return true;
    blocks[2] = icpatch_decode_(pointers, icpatch_read_(host, blocks[1], storage->second_hop, bytes));
    return icpatch_is_under_(host, bound, ICPATCH_IN_SECOND_HOP, blocks[2], index);
}

// What a polymorphic or megamorphic cell points to. It repeats the start of the library's `Row`.
typedef struct {
    uint64_t factor, start;
    uint32_t seed, shift;
} icpatch_hash_;

typedef struct {
    icpatch_hash_ fields;
    uint64_t unused[5];
    icpatch_hash_ records;
    uint64_t name;
} icpatch_row_;

// Likewise its `Record`, its ops, and some sets of those and of kinds.
typedef struct {
    uint64_t map;
    uint32_t slot;
    uint8_t op, second_guard, guard, tag;
    uint64_t name, word, second;
    size_t target, site;
    uint64_t at, mask, value;
} icpatch_record_;

enum {
    ICPATCH_OP_IN_OBJECT_ = 0,
    ICPATCH_OP_CONSTANT_ = 1,
    ICPATCH_OP_OUT_OF_LINE_ = 2,
    ICPATCH_OP_INHERITED_ = 3,
    ICPATCH_OP_ADD_ = 5,
    ICPATCH_OP_ACCESSOR_ = 10,
    ICPATCH_OP_ELEMENT_ = 12,
    ICPATCH_OP_APPEND_ = 13,
    ICPATCH_OP_CALL_ = 14,
    ICPATCH_OPS_IN_OBJECT_ = 1 << 0 | 1 << 3 | 1 << 5 | 1 << 15 | 1 << 17,
    ICPATCH_OPS_OUT_OF_LINE_ = 1 << 2 | 1 << 4 | 1 << 6 | 1 << 16 | 1 << 18,
    ICPATCH_OPS_NARROW_ = 1 << 7 | 1 << 8 | 1 << 9,
    ICPATCH_OPS_INHERITED_ = 1 << 3 | 1 << 4 | 1 << 8 | 1 << 17 | 1 << 18,
    ICPATCH_OPS_ADDING_ = 1 << 5 | 1 << 6 | 1 << 9,
    ICPATCH_POINTS_TO_ROW_ = 127,

    ICPATCH_STORES_ = 1 << ICPATCH_STORE | 1 << ICPATCH_KEYED_STORE,
    ICPATCH_NAMED_WRITES_ = 1 << ICPATCH_STORE | 1 << ICPATCH_WRITE_ADDRESS,
    ICPATCH_KEYED_WRITES_ = 1 << ICPATCH_KEYED_STORE | 1 << ICPATCH_KEYED_WRITE_ADDRESS,
    ICPATCH_WRITES_ = ICPATCH_NAMED_WRITES_ | ICPATCH_KEYED_WRITES_ | 1 << ICPATCH_GLOBAL_WRITE_ADDRESS,
    ICPATCH_NAMED_ = ICPATCH_NAMED_WRITES_ | 1 << ICPATCH_LOAD | 1 << ICPATCH_ADDRESS,
    ICPATCH_KEYED_ = ICPATCH_KEYED_WRITES_ | 1 << ICPATCH_KEYED_LOAD | 1 << ICPATCH_KEYED_ADDRESS,
    ICPATCH_ADDRESSES_ = (ICPATCH_WRITES_ & ~ICPATCH_STORES_) | 1 << ICPATCH_ADDRESS |
                         1 << ICPATCH_KEYED_ADDRESS | 1 << ICPATCH_GLOBAL_ADDRESS,
    ICPATCH_VARIABLES_ = 1 << ICPATCH_GLOBAL | 1 << ICPATCH_GLOBAL_ADDRESS | 1 << ICPATCH_GLOBAL_WRITE_ADDRESS,
    ICPATCH_PAIRS_ = 1 << ICPATCH_PAIR_LOAD | 1 << ICPATCH_PAIR_CALL,
    ICPATCH_WORDS_ = ICPATCH_PAIRS_ | 1 << ICPATCH_WORD_LOAD | 1 << ICPATCH_WORD_CALL,
    ICPATCH_CALLS_ = 1 << ICPATCH_CALL | 1 << ICPATCH_WORD_CALL | 1 << ICPATCH_PAIR_CALL | 1 << ICPATCH_GLOBAL_CALL
};

#define ICPATCH_HAS_(set, number) ((set) >> (number) & 1)
#define ICPATCH_KIND_IN_(set) ICPATCH_HAS_(set, it->kind)

// One access, as far as it has got.
typedef struct {
    const icpatch_host *host;
    icpatch_cache *cache;
    const icpatch_cell *cell;
    icpatch_kind kind;
    bool is_only_tried;
    uint64_t receiver, name, value, object, map, guard;
    // The case that has matched.
    unsigned op, tag;
    uint64_t slot, word, target;
    icpatch_answer answer;
} icpatch_try_;

ICPATCH_INLINE_ bool icpatch_answer_(icpatch_try_ *it, icpatch_action action, uint64_t word) {
    bool is_call = ICPATCH_KIND_IN_(ICPATCH_CALLS_);
    it->answer.value = is_call ? it->target : word;
    it->answer.callee = is_call ? word : 0;
    it->answer.action = (uint8_t)(is_call ? ICPATCH_TARGET : action);
    it->answer.tag = (uint8_t)it->tag;
    return true;
}

// Does the access at the case's slot of `base`: an index in `storage`, or with none an offset. Holes are
// left to the library.
ICPATCH_INLINE_ bool icpatch_slot_(icpatch_try_ *it, icpatch_action action, bool may_grow,
                                   const icpatch_storage *storage, const icpatch_narrow *narrow,
                                   uint64_t base) {
    const icpatch_host *host = it->host;
    const icpatch_layout *layout = host->layout;
    bool has_hole = storage ? storage->has_hole || storage->reads_hole
                            : layout->reads_hole && narrow != &layout->narrow;
    size_t bytes = narrow->used ? 4 : 8;
    int64_t offset = (int64_t)it->slot;
    uint64_t blocks[3] = {base, 0, 0}, grown = 0, bits = 0;
    if (storage) {
        const icpatch_count *length = &storage->length;
        if (!icpatch_follow_(host, storage, storage->proven_by_map && !may_grow ? NULL : length, blocks, it->slot)) {
            if (!may_grow || !storage->capacity.bytes) return false;
            if (!icpatch_follow_(host, storage, &storage->capacity, blocks, it->slot)) return false;
            grown = blocks[length->block];
            if (icpatch_read_(host, grown, length->offset, length->bytes) != it->slot) return false;
        }
        base = blocks[2];
        offset = storage->start + (int64_t)(it->slot * (storage->stride ? storage->stride : bytes));
    }
    if (ICPATCH_KIND_IN_(ICPATCH_WRITES_) && (action == ICPATCH_TRANSITION || grown || !storage || storage->reads_hole))
        has_hole = false;
    if (has_hole || !ICPATCH_KIND_IN_(ICPATCH_STORES_ | ICPATCH_ADDRESSES_))
        bits = icpatch_read_(host, base, offset, bytes);
    if (has_hole && !ICPATCH_LIKELY_(bits != (storage ? storage->hole : layout->hole))) return false;
    if (ICPATCH_KIND_IN_(ICPATCH_STORES_)) {
        bits = narrow->used ? (uint32_t)((it->value - narrow->addend) >> narrow->shift) : it->value;
        if (!ICPATCH_LIKELY_(icpatch_decode_(narrow, bits) == it->value)) return false;
        icpatch_write_(host, base, offset, bytes, bits);
    }
    if (storage && grown) icpatch_write_(host, grown, storage->length.offset, storage->length.bytes, it->slot + 1);
    if (action == ICPATCH_TRANSITION)
        icpatch_write_(host, it->object, layout->map_offset, layout->map_bytes, it->word);
    if (ICPATCH_KIND_IN_(ICPATCH_STORES_) && host->write_barrier)
        host->write_barrier(*(void **)(void *)it->cache, it->receiver, it->value);
    if (ICPATCH_KIND_IN_(ICPATCH_ADDRESSES_)) return icpatch_answer_(it, action, base + (uint64_t)offset);
    return icpatch_answer_(it, action, icpatch_decode_(narrow, bits));
}

// Does the case that has matched, whose op is `op`.
ICPATCH_INLINE_ bool icpatch_do_(icpatch_try_ *it, unsigned op) {
    const icpatch_layout *layout = it->host->layout;
    const icpatch_storage *spilt = layout->out_of_line, *elements = layout->elements;
    bool writes = ICPATCH_KIND_IN_(ICPATCH_NAMED_WRITES_), is_call = ICPATCH_KIND_IN_(ICPATCH_CALLS_);
    bool adds = writes && ICPATCH_HAS_(ICPATCH_OPS_ADDING_, op);
    bool is_inherited = !writes && ICPATCH_HAS_(ICPATCH_OPS_INHERITED_, op);
    icpatch_action action = adds ? ICPATCH_TRANSITION : is_inherited ? ICPATCH_INHERITED : ICPATCH_FIELD;
    uint64_t base = is_inherited ? it->word : it->object;
    if (ICPATCH_KIND_IN_(ICPATCH_KEYED_)) {
        bool may_grow = ICPATCH_KIND_IN_(ICPATCH_KEYED_WRITES_) && op == ICPATCH_OP_APPEND_;
        int64_t index = layout->index_mask >> 32 ? (int32_t)(uint32_t)it->name
                                                 : (int64_t)it->name >> layout->index_shift;
        it->slot = (uint64_t)index;
        return elements && (may_grow || op == ICPATCH_OP_ELEMENT_) &&
               ICPATCH_LIKELY_((it->name & layout->index_mask) == layout->index_bits && index >= 0) &&
               icpatch_slot_(it, ICPATCH_ELEMENT, may_grow, elements, &elements->compressed, it->object);
    }
    if (!writes && ICPATCH_LIKELY_(op == (is_call ? ICPATCH_OP_CALL_ : ICPATCH_OP_CONSTANT_)))
        return icpatch_answer_(it, it->slot ? ICPATCH_ABSENT : ICPATCH_CONSTANT, it->word);
    if (ICPATCH_HAS_(ICPATCH_OPS_IN_OBJECT_, op))
        return icpatch_slot_(it, action, adds, NULL, &layout->compressed, base);
    if (spilt && ICPATCH_HAS_(ICPATCH_OPS_OUT_OF_LINE_, op))
        return icpatch_slot_(it, action, adds, spilt, &spilt->compressed, base);
    if (layout->narrow.used && ICPATCH_HAS_(ICPATCH_OPS_NARROW_, op))
        return icpatch_slot_(it, action, adds, NULL, &layout->narrow, base);
    if (is_call || op != ICPATCH_OP_ACCESSOR_ || !(it->is_only_tried || it->host->call)) return false;
    if (!it->is_only_tried) {
        icpatch_accessor accessor = {it->kind, it->word, it->receiver, it->value, NULL};
        it->word = it->host->call(*(void **)(void *)it->cache, &accessor);
    }
    return icpatch_answer_(it, ICPATCH_ACCESSOR, it->word);
}

// The one op of the cell's field guard, or the commonest of its other guard. It is -1 if that has none.
ICPATCH_INLINE_ int icpatch_usual_op_(const icpatch_try_ *it, bool is_field) {
    int spilt = it->host->layout->only_out_of_line;
    if (is_field && ICPATCH_KIND_IN_(ICPATCH_NAMED_)) return spilt ? ICPATCH_OP_OUT_OF_LINE_ : ICPATCH_OP_IN_OBJECT_;
    if (is_field && ICPATCH_KIND_IN_(ICPATCH_VARIABLES_)) return ICPATCH_OP_INHERITED_ + spilt;
    if (is_field) return ICPATCH_KIND_IN_(ICPATCH_KEYED_) ? ICPATCH_OP_ELEMENT_ : -1;
    if (ICPATCH_KIND_IN_(ICPATCH_KEYED_)) return ICPATCH_KIND_IN_(ICPATCH_WRITES_) ? ICPATCH_OP_APPEND_ : -1;
    if (ICPATCH_KIND_IN_(ICPATCH_NAMED_WRITES_)) return ICPATCH_OP_ADD_ + spilt;
    return ICPATCH_KIND_IN_(ICPATCH_CALLS_) ? ICPATCH_OP_CALL_ : ICPATCH_OP_CONSTANT_;
}

// Reads the cell's case, if this one of its guards matches.
ICPATCH_INLINE_ bool icpatch_try_guard_(icpatch_try_ *it, bool is_field) {
    const icpatch_host *host = it->host;
    const icpatch_cell *cell = it->cell;
    int usual = icpatch_usual_op_(it, is_field);
    if (usual < 0) return false;
    if (!ICPATCH_LIKELY_((is_field ? ICPATCH_PEEK_(field_guard) : ICPATCH_PEEK_(other_guard)) == it->guard))
        return false;
    if (ICPATCH_KIND_IN_(ICPATCH_PAIRS_) && !ICPATCH_LIKELY_(ICPATCH_PEEK_(field_guard) == it->value))
        return false;
    it->op = (unsigned)usual ^ (is_field || ICPATCH_KIND_IN_(ICPATCH_KEYED_) ? 0 : ICPATCH_PEEK_(sort));
    it->slot = ICPATCH_PEEK_(slot), it->tag = ICPATCH_PEEK_(tag);
    if (!is_field || ICPATCH_KIND_IN_(ICPATCH_VARIABLES_)) it->target = it->word = ICPATCH_PEEK_(word);
    if (ICPATCH_KIND_IN_(ICPATCH_CALLS_))
        it->word = it->kind == ICPATCH_PAIR_CALL ? 0 : ICPATCH_PEEK_(field_guard);
    return true;
}

ICPATCH_INLINE_ uint64_t icpatch_no_map_(const icpatch_layout *layout) {
    if (layout->no_map || layout->maps_are_nonzero) return layout->no_map;
    return layout->map_bytes == 4 ? UINT32_MAX : UINT64_MAX;
}

// Finds what a guard would have to be, unless no cell can serve this receiver.
ICPATCH_INLINE_ bool icpatch_subject_(icpatch_try_ *it) {
    const icpatch_layout *layout = it->host->layout;
    uint64_t receiver = it->receiver;
    size_t set;
    if (ICPATCH_KIND_IN_(ICPATCH_VARIABLES_ | 1 << ICPATCH_GLOBAL_CALL)) {
        it->map = icpatch_no_map_(layout);
        return (it->guard = 1) != 0;
    }
    if (ICPATCH_KIND_IN_(ICPATCH_WORDS_))
        return ICPATCH_LIKELY_(it->guard = (it->map = receiver) ^ icpatch_no_map_(layout));
    if (ICPATCH_LIKELY_((receiver & layout->tag_mask) == layout->tag_bits &&
                        (receiver || !layout->nonzero))) {
        it->object = receiver - layout->tag_bits;
        it->map = icpatch_read_(it->host, it->object, layout->map_offset, layout->map_bytes);
        it->guard = it->map ^ icpatch_no_map_(layout);
        return true;
    }
    for (set = 0; set < layout->immediate_count; set++) {
        const icpatch_immediate *values = &layout->immediates[set];
        it->guard = (it->map = values->map) ^ icpatch_no_map_(layout);
        if (values->mask ? (receiver & values->mask) == values->bits
                         : values->first <= receiver && receiver <= values->last)
            return true;
    }
    return false;
}

// An in-object field among the row's packed words, each of which is `map << 16 | offset`.
ICPATCH_INLINE_ bool icpatch_try_packed_(icpatch_try_ *it, const icpatch_row_ *row) {
    const icpatch_host *host = it->host;
    const icpatch_u64_ *words = (const icpatch_u64_ *)(uintptr_t)row->fields.start;
    uint64_t none = icpatch_no_map_(host->layout), place, first, second;
    if (!ICPATCH_KIND_IN_(ICPATCH_NAMED_) || host->layout->only_out_of_line) return false;
    // An empty word has the map that nothing has, so that has to fit.
    if ((uint64_t)((int64_t)(none << 16) >> 16) != none) return false;
    place = it->map * row->fields.factor >> row->fields.shift;
    first = ICPATCH_LOAD_(&words[place]), second = ICPATCH_LOAD_(&words[place ^ 1]);
    // Which of the two it is cannot be predicted, so keep the compiler from branching on that.
    ICPATCH_IN_REGISTER_(second);
    first = (uint64_t)((int64_t)first >> 16) == it->map ? first : second;
    ICPATCH_IN_REGISTER_(first);
    if (!ICPATCH_LIKELY_((uint64_t)((int64_t)first >> 16) == it->map)) return false;
    it->tag = 0, it->slot = (uint16_t)first;
    return true;
}

// The record that is in the receiver's place in the row.
ICPATCH_INLINE_ bool icpatch_try_record_(icpatch_try_ *it, const icpatch_row_ *row) {
    const icpatch_host *host = it->host;
    bool is_pair = ICPATCH_KIND_IN_(ICPATCH_PAIRS_);
    uint64_t word = it->map ^ (is_pair ? it->value * 0xd6e8feb86659fd93u : 0) ^ row->records.seed;
    const icpatch_record_ *const *places = (const icpatch_record_ *const *)(uintptr_t)row->records.start;
    const icpatch_record_ *record = ICPATCH_LOAD_(&places[word * row->records.factor >> row->records.shift]);
    if (!ICPATCH_LIKELY_(record->map == it->map) || !ICPATCH_LIKELY_(record->name == row->name))
        return false;
    if (is_pair && !ICPATCH_LIKELY_(record->second == it->value)) return false;
    if (!ICPATCH_LIKELY_(record->second_guard == 0)) {
        // Bit 0 says that the word is in the receiver, and bit 1 that it is wide.
        uint64_t at = record->at + (record->second_guard & 1 ? it->object : 0);
        if ((icpatch_read_(host, at, 0, record->second_guard & 2 ? 8 : 4) & record->mask) != record->value)
            return false;
    }
    it->op = record->op, it->tag = record->tag;
    it->slot = record->slot, it->word = record->word, it->target = record->target;
    return true;
}

ICPATCH_INLINE_ bool icpatch_hit_(icpatch_try_ *it, icpatch_action likely) {
    const icpatch_host *host = it->host;
    const icpatch_cell *cell = it->cell;
    bool is_field_likely = likely == ICPATCH_FIELD;
    unsigned usual = (unsigned)icpatch_usual_op_(it, is_field_likely);
    if (likely == ICPATCH_INHERITED) usual = ICPATCH_OP_INHERITED_ + host->layout->only_out_of_line;
    if ((host->shared && !ICPATCH_HAS_ATOMICS_) || !icpatch_subject_(it)) return false;
    if (ICPATCH_LIKELY_(icpatch_try_guard_(it, is_field_likely))) {
        if (ICPATCH_LIKELY_(it->op == usual)) return icpatch_do_(it, usual);
    } else if (ICPATCH_PEEK_(sort) == ICPATCH_POINTS_TO_ROW_) {
        const icpatch_row_ *row = (const icpatch_row_ *)(uintptr_t)ICPATCH_PEEK_(word);
        if (is_field_likely && ICPATCH_LIKELY_(icpatch_try_packed_(it, row)))
            return icpatch_do_(it, ICPATCH_OP_IN_OBJECT_);
        if (!icpatch_try_record_(it, row)) return false;
    } else {
        if (!icpatch_try_guard_(it, !is_field_likely)) return false;
        usual = (unsigned)icpatch_usual_op_(it, !is_field_likely);
        if (ICPATCH_LIKELY_(it->op == usual)) return icpatch_do_(it, usual);
    }
    return icpatch_do_(it, it->op);
}

// `icpatch_try_run`, or null. It is an argument so that only a program which tries cells links it.
typedef icpatch_answer icpatch_try_run_(icpatch_cache *, icpatch_cell *, icpatch_kind, uint64_t, uint64_t,
                                        uint64_t, icpatch_missed *);

ICPATCH_INLINE_ icpatch_answer icpatch_reach_(const icpatch_host *host, icpatch_cache *cache,
                                              icpatch_cell *cell, icpatch_kind kind,
                                              icpatch_action likely, uint64_t receiver, uint64_t name,
                                              uint64_t value, icpatch_try_run_ *try_run, icpatch_missed *missed) {
    icpatch_try_ it = {host, cache, NULL, kind, try_run != NULL, receiver, name, value, 0, 0, 0,
                       0,    0,     0,    0,    0,             {0, 0, ICPATCH_OK, 0, 0}};
    // Or else GCC works the cell's address out twice: for the test, and for the call.
    ICPATCH_IN_REGISTER_(cell);
    it.cell = cell;
    if (!ICPATCH_TESTS_INLINE_ || !ICPATCH_LIKELY_(icpatch_hit_(&it, likely))) {
        // Copied field by field, so that a hit's answer stays in registers.
        icpatch_answer slow = try_run ? try_run(cache, cell, kind, receiver, name, value, missed)
                                      : icpatch_run(cache, cell, kind, receiver, name, value);
        it.answer.value = slow.value;
        it.answer.callee = slow.callee;
        it.answer.status = slow.status;
        it.answer.action = slow.action;
        it.answer.tag = slow.tag;
    }
    return it.answer;
}

#define ICPATCH_ACCESS_(host, cache, cell, kind, likely, receiver, name, value) \
    icpatch_reach_(host, cache, cell, kind, likely, receiver, name, value, NULL, NULL)
#define ICPATCH_CELL_ const icpatch_host *host, icpatch_cache *cache, icpatch_cell *cell

// `receiver.name`, which is likely to be a field.
ICPATCH_INLINE_ icpatch_answer icpatch_load(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_LOAD, ICPATCH_FIELD, receiver, name, 0);
}

// The same kind as `icpatch_load`, where a method or another constant is likely.
ICPATCH_INLINE_ icpatch_answer icpatch_load_method(ICPATCH_CELL_, uint64_t receiver,
                                                   uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_LOAD, ICPATCH_CONSTANT, receiver, name, 0);
}

// The same again, where a prototype's field is likely.
ICPATCH_INLINE_ icpatch_answer icpatch_load_inherited(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_LOAD, ICPATCH_INHERITED, receiver, name, 0);
}

// `receiver.name = value`, where the receiver is likely to have that property.
ICPATCH_INLINE_ icpatch_answer icpatch_store(ICPATCH_CELL_, uint64_t receiver, uint64_t name,
                                             uint64_t value) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_STORE, ICPATCH_FIELD, receiver, name, value);
}

// The same kind as `icpatch_store`, where it is likely to add the property.
ICPATCH_INLINE_ icpatch_answer icpatch_store_new(ICPATCH_CELL_, uint64_t receiver, uint64_t name,
                                                 uint64_t value) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_STORE, ICPATCH_TRANSITION, receiver, name, value);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_load(ICPATCH_CELL_, uint64_t receiver, uint64_t key) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_KEYED_LOAD, ICPATCH_FIELD, receiver, key, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_store(ICPATCH_CELL_, uint64_t receiver, uint64_t key,
                                                   uint64_t value) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_KEYED_STORE, ICPATCH_APPEND, receiver, key, value);
}

ICPATCH_INLINE_ icpatch_answer icpatch_address(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_ADDRESS, ICPATCH_FIELD, receiver, name, 0);
}

// The same kind as `icpatch_address`, where a prototype's field is likely.
ICPATCH_INLINE_ icpatch_answer icpatch_inherited_address(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_ADDRESS, ICPATCH_INHERITED, receiver, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_write_address(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_WRITE_ADDRESS, ICPATCH_FIELD, receiver, name, 0);
}

// The same kind as `icpatch_write_address`, where it is likely to add the property.
ICPATCH_INLINE_ icpatch_answer icpatch_write_address_new(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_WRITE_ADDRESS, ICPATCH_TRANSITION, receiver, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_write_address(ICPATCH_CELL_, uint64_t receiver, uint64_t key) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_KEYED_WRITE_ADDRESS, ICPATCH_APPEND, receiver, key, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_address(ICPATCH_CELL_, uint64_t receiver,
                                                     uint64_t key) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_KEYED_ADDRESS, ICPATCH_FIELD, receiver, key, 0);
}

// Finds the target of `receiver.name(...)`, for the VM to call.
ICPATCH_INLINE_ icpatch_answer icpatch_call(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_CALL, ICPATCH_TARGET, receiver, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_word_load(ICPATCH_CELL_, uint64_t word, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_WORD_LOAD, ICPATCH_CONSTANT, word, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_word_call(ICPATCH_CELL_, uint64_t word, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_WORD_CALL, ICPATCH_TARGET, word, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_pair_load(ICPATCH_CELL_, uint64_t first, uint64_t second,
                                                 uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_PAIR_LOAD, ICPATCH_CONSTANT, first, name, second);
}

ICPATCH_INLINE_ icpatch_answer icpatch_pair_call(ICPATCH_CELL_, uint64_t first, uint64_t second,
                                                 uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_PAIR_CALL, ICPATCH_TARGET, first, name, second);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global(ICPATCH_CELL_, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_GLOBAL, ICPATCH_CONSTANT, 0, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global_address(ICPATCH_CELL_, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_GLOBAL_ADDRESS, ICPATCH_FIELD, 0, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global_write_address(ICPATCH_CELL_, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_GLOBAL_WRITE_ADDRESS, ICPATCH_FIELD, 0, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global_call(ICPATCH_CELL_, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_GLOBAL_CALL, ICPATCH_TARGET, 0, name, 0);
}

// Tries a cell of any `kind`, for a VM that has its own slow path. The operands are as for `icpatch_run`.
// It calls neither `lookup`, `perform`, `resolve` nor `call`. The answer's `action` says what to do next:
//
// - `ICPATCH_UNCACHED`: nothing has changed, so do the whole access. If `missed->wants_case`, give its case
//   to `icpatch_offer_missed`.
// - `ICPATCH_ACCESSOR`: call the getter or the setter whose word is the answer's `value`.
// - Any other: the access is done.
ICPATCH_INLINE_ icpatch_answer icpatch_try(ICPATCH_CELL_, icpatch_kind kind, uint64_t receiver, uint64_t name,
                                           uint64_t value_or_second, icpatch_missed *missed) {
    if ((unsigned)kind > ICPATCH_GLOBAL_WRITE_ADDRESS || kind == ICPATCH_INVALIDATION_POINT)
        return icpatch_try_run(cache, cell, kind, receiver, name, value_or_second, missed);
    return icpatch_reach_(host, cache, cell, kind, ICPATCH_FIELD, receiver, name, value_or_second,
                          icpatch_try_run, missed);
}

#endif // ICPATCH_H
