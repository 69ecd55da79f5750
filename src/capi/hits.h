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

ICPATCH_INLINE_ bool icpatch_in_bounds_(const icpatch_host *host, const icpatch_count *length,
                                        icpatch_block block, uint64_t base, uint64_t index) {
    return length->bytes == 0 || length->block != block ||
           ICPATCH_LIKELY_(index < icpatch_read_(host, base, length->offset, length->bytes));
}

// Follows `storage` from the object `*base` to its last block, unless a check fails.
ICPATCH_INLINE_ bool icpatch_follow_(const icpatch_host *host, const icpatch_storage *storage,
                                     uint64_t *base, uint64_t index) {
    if (!icpatch_in_bounds_(host, &storage->length, ICPATCH_IN_OBJECT, *base, index)) return false;
    *base = icpatch_read_(host, *base, storage->first_hop, sizeof(void *));
    if (storage->nullable && !ICPATCH_LIKELY_(*base)) return false;
    if (!icpatch_in_bounds_(host, &storage->length, ICPATCH_IN_FIRST_HOP, *base, index))
        return false;
    if (!storage->has_second_hop) return true;
    *base = icpatch_read_(host, *base, storage->second_hop, sizeof(void *));
    return icpatch_in_bounds_(host, &storage->length, ICPATCH_IN_SECOND_HOP, *base, index);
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

// Likewise its `Record`, and the ops of those that a cell could hold.
typedef struct {
    uint64_t map;
    uint32_t slot;
    uint16_t op;
    uint8_t guard, tag;
    uint64_t name, word, second;
    size_t target;
} icpatch_record_;

enum {
    ICPATCH_OP_IN_OBJECT_ = 0,
    ICPATCH_OP_CONSTANT_ = 1,
    ICPATCH_OP_OUT_OF_LINE_ = 2,
    ICPATCH_OP_ADD_IN_OBJECT_ = 5,
    ICPATCH_OP_ADD_OUT_OF_LINE_ = 6,
    ICPATCH_OP_ELEMENT_ = 8,
    ICPATCH_OP_APPEND_ = 9,
    ICPATCH_OP_CALL_ = 10,
    ICPATCH_POINTS_TO_ROW_ = 3
};

// One access, as far as it has got.
typedef struct {
    const icpatch_host *host;
    icpatch_cache *cache;
    const icpatch_cell *cell;
    icpatch_kind kind;
    uint64_t receiver, name, value, object, map, guard;
    // The tag and the new map of the case that has matched.
    const uint8_t *tag;
    const uint64_t *new_map;
    icpatch_answer answer;
} icpatch_try_;

// Does the access at a slot of `base`: an index in `storage`, or with none an offset. Holes are
// left to the library.
ICPATCH_INLINE_ bool icpatch_slot_(icpatch_try_ *it, icpatch_action action,
                                   const icpatch_storage *storage, uint64_t base, uint64_t slot) {
    const icpatch_host *host = it->host;
    const icpatch_layout *layout = host->layout;
    bool is_store = it->kind == ICPATCH_STORE || it->kind == ICPATCH_KEYED_STORE;
    bool is_address = it->kind == ICPATCH_ADDRESS || it->kind == ICPATCH_KEYED_ADDRESS ||
                      it->kind == ICPATCH_GLOBAL_ADDRESS;
    bool has_hole = storage ? storage->has_hole || storage->reads_hole : layout->reads_hole;
    int64_t offset = (int64_t)slot;
    if (storage) {
        if (!icpatch_follow_(host, storage, &base, slot)) return false;
        offset = storage->start + (int64_t)(slot * (storage->stride ? storage->stride : 8));
    }
    if (is_store && (action == ICPATCH_TRANSITION || !storage || storage->reads_hole))
        has_hole = false;
    if (has_hole || !(is_store || is_address)) {
        uint64_t found = it->answer.value = icpatch_read_(host, base, offset, 8);
        if (has_hole && !ICPATCH_LIKELY_(found != (storage ? storage->hole : layout->hole)))
            return false;
    }
    it->answer.action = (uint8_t)action;
    it->answer.tag = it->tag ? ICPATCH_LOAD_(it->tag) : 0;
    if (is_address) it->answer.value = base + (uint64_t)offset;
    if (!is_store) return true;
    icpatch_write_(host, base, offset, 8, it->value);
    if (action == ICPATCH_TRANSITION)
        icpatch_write_(host, it->object, layout->map_offset, layout->map_bytes,
                       ICPATCH_LOAD_(it->new_map));
    if (host->write_barrier)
        host->write_barrier(*(void **)(void *)it->cache, it->receiver, it->value);
    return true;
}

ICPATCH_INLINE_ bool icpatch_element_(icpatch_try_ *it) {
    const icpatch_layout *layout = it->host->layout;
    int64_t index = layout->index_mask >> 32 ? (int32_t)(uint32_t)it->name
                                             : (int64_t)it->name >> layout->index_shift;
    return layout->elements &&
           ICPATCH_LIKELY_((it->name & layout->index_mask) == layout->index_bits && index >= 0) &&
           icpatch_slot_(it, ICPATCH_ELEMENT, layout->elements, it->object, (uint64_t)index);
}

// The cell's case, if it is a field or an element.
ICPATCH_INLINE_ bool icpatch_try_field_(icpatch_try_ *it) {
    const icpatch_host *host = it->host;
    const icpatch_cell *cell = it->cell;
    const icpatch_storage *storage =
        host->layout->only_out_of_line ? host->layout->out_of_line : NULL;
    bool is_global = it->kind == ICPATCH_GLOBAL || it->kind == ICPATCH_GLOBAL_ADDRESS;
    if (!is_global && it->kind >= ICPATCH_CALL) return false;
    if (!ICPATCH_LIKELY_(ICPATCH_PEEK_(field_guard) == it->guard)) return false;
    if (is_global)
        return icpatch_slot_(it, ICPATCH_INHERITED, storage, ICPATCH_PEEK_(word),
                             ICPATCH_PEEK_(slot));
    if (it->kind == ICPATCH_LOAD || it->kind == ICPATCH_STORE || it->kind == ICPATCH_ADDRESS)
        return icpatch_slot_(it, ICPATCH_FIELD, storage, it->object, ICPATCH_PEEK_(slot));
    return icpatch_element_(it);
}

// The cell's case, if it is any other.
ICPATCH_INLINE_ bool icpatch_try_other_(icpatch_try_ *it) {
    const icpatch_host *host = it->host;
    const icpatch_cell *cell = it->cell;
    const icpatch_storage *spilt = host->layout->out_of_line;
    icpatch_kind kind = it->kind;
    bool has_both = spilt && !host->layout->only_out_of_line;
    bool is_named = kind == ICPATCH_LOAD || kind == ICPATCH_STORE || kind == ICPATCH_ADDRESS;
    bool is_pair = kind == ICPATCH_PAIR_LOAD || kind == ICPATCH_PAIR_CALL;
    bool has_callee =
        kind == ICPATCH_CALL || kind == ICPATCH_WORD_CALL || kind == ICPATCH_GLOBAL_CALL;
    uint8_t sort;
    if (kind == ICPATCH_KEYED_LOAD || kind == ICPATCH_KEYED_ADDRESS) return false;
    if (!ICPATCH_LIKELY_(ICPATCH_PEEK_(guard) == it->guard)) return false;
    if (is_pair && !ICPATCH_LIKELY_(ICPATCH_PEEK_(field_guard) == it->value)) return false;
    if (kind == ICPATCH_KEYED_STORE) return icpatch_element_(it);
    sort = is_named && has_both ? ICPATCH_PEEK_(sort) : 0;
    if (sort == 1) return icpatch_slot_(it, ICPATCH_FIELD, spilt, it->object, ICPATCH_PEEK_(slot));
    if (kind == ICPATCH_STORE && has_both && sort == 0)
        return icpatch_slot_(it, ICPATCH_TRANSITION, NULL, it->object, ICPATCH_PEEK_(slot));
    if (kind == ICPATCH_STORE)
        return icpatch_slot_(it, ICPATCH_TRANSITION, spilt, it->object, ICPATCH_PEEK_(slot));
    it->answer.value = ICPATCH_PEEK_(word);
    it->answer.tag = ICPATCH_PEEK_(tag);
    if (has_callee) it->answer.callee = ICPATCH_PEEK_(field_guard);
    if (has_callee || kind == ICPATCH_PAIR_CALL) it->answer.action = ICPATCH_TARGET;
    else it->answer.action = (uint8_t)(ICPATCH_PEEK_(slot) ? ICPATCH_ABSENT : ICPATCH_CONSTANT);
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
    if (it->kind >= ICPATCH_GLOBAL) return (it->guard = 1) != 0;
    if (it->kind > ICPATCH_CALL)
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
    bool is_named = it->kind == ICPATCH_LOAD || it->kind == ICPATCH_STORE || it->kind == ICPATCH_ADDRESS;
    if (!is_named || host->layout->only_out_of_line) return false;
    // An empty word has the map that nothing has, so that has to fit.
    if ((uint64_t)((int64_t)(none << 16) >> 16) != none) return false;
    place = it->map * row->fields.factor >> row->fields.shift;
    first = ICPATCH_LOAD_(&words[place]), second = ICPATCH_LOAD_(&words[place ^ 1]);
    // Which of the two it is cannot be predicted, so keep the compiler from branching on that.
    ICPATCH_IN_REGISTER_(second);
    first = (uint64_t)((int64_t)first >> 16) == it->map ? first : second;
    ICPATCH_IN_REGISTER_(first);
    if (!ICPATCH_LIKELY_((uint64_t)((int64_t)first >> 16) == it->map)) return false;
    it->tag = NULL;
    return icpatch_slot_(it, ICPATCH_FIELD, NULL, it->object, (uint16_t)first);
}

// The record that is in the receiver's place in the row.
ICPATCH_INLINE_ bool icpatch_try_record_(icpatch_try_ *it, const icpatch_row_ *row) {
    const icpatch_host *host = it->host;
    const icpatch_storage *spilt = host->layout->out_of_line;
    icpatch_kind kind = it->kind;
    bool is_pair = kind == ICPATCH_PAIR_LOAD || kind == ICPATCH_PAIR_CALL;
    uint64_t word = it->map ^ (is_pair ? it->value * 0xd6e8feb86659fd93u : 0) ^ row->records.seed;
    const icpatch_record_ *const *places = (const icpatch_record_ *const *)(uintptr_t)row->records.start;
    const icpatch_record_ *record = ICPATCH_LOAD_(&places[word * row->records.factor >> row->records.shift]);
    if (!ICPATCH_LIKELY_(record->map == it->map) || !ICPATCH_LIKELY_(record->name == row->name))
        return false;
    if (is_pair && !ICPATCH_LIKELY_(record->second == it->value)) return false;
    it->tag = &record->tag, it->new_map = &record->word;
    if (kind == ICPATCH_KEYED_LOAD || kind == ICPATCH_KEYED_STORE || kind == ICPATCH_KEYED_ADDRESS)
        return (record->op == ICPATCH_OP_ELEMENT_ || record->op == ICPATCH_OP_APPEND_) &&
               icpatch_element_(it);
    if (kind == ICPATCH_CALL || kind == ICPATCH_WORD_CALL || kind == ICPATCH_PAIR_CALL) {
        it->answer.value = record->target, it->answer.callee = record->word;
        it->answer.action = ICPATCH_TARGET, it->answer.tag = record->tag;
        return ICPATCH_LIKELY_(record->op == ICPATCH_OP_CALL_);
    }
    if (kind != ICPATCH_STORE && record->op == ICPATCH_OP_CONSTANT_) {
        it->answer.value = record->word, it->answer.tag = record->tag;
        it->answer.action = (uint8_t)(record->slot ? ICPATCH_ABSENT : ICPATCH_CONSTANT);
        return true;
    }
    if (kind > ICPATCH_CALL) return false;
    if (record->op == ICPATCH_OP_IN_OBJECT_)
        return icpatch_slot_(it, ICPATCH_FIELD, NULL, it->object, record->slot);
    if (kind == ICPATCH_STORE && record->op == ICPATCH_OP_ADD_IN_OBJECT_)
        return icpatch_slot_(it, ICPATCH_TRANSITION, NULL, it->object, record->slot);
    if (spilt && record->op == ICPATCH_OP_OUT_OF_LINE_)
        return icpatch_slot_(it, ICPATCH_FIELD, spilt, it->object, record->slot);
    return spilt && kind == ICPATCH_STORE && record->op == ICPATCH_OP_ADD_OUT_OF_LINE_ &&
           icpatch_slot_(it, ICPATCH_TRANSITION, spilt, it->object, record->slot);
}

ICPATCH_INLINE_ bool icpatch_try_guard_(icpatch_try_ *it, bool is_field) {
    return is_field ? icpatch_try_field_(it) : icpatch_try_other_(it);
}

ICPATCH_INLINE_ bool icpatch_hit_(icpatch_try_ *it, bool is_field_likely) {
    const icpatch_host *host = it->host;
    const icpatch_cell *cell = it->cell;
    if ((host->shared && !ICPATCH_HAS_ATOMICS_) || !icpatch_subject_(it)) return false;
    if (ICPATCH_LIKELY_(icpatch_try_guard_(it, is_field_likely))) return true;
    // Few VMs know which stores add a property, and more of those are monomorphic than have a row.
    if (it->kind == ICPATCH_STORE && icpatch_try_guard_(it, !is_field_likely)) return true;
    if (it->kind < ICPATCH_GLOBAL && ICPATCH_LIKELY_(ICPATCH_PEEK_(sort) == ICPATCH_POINTS_TO_ROW_)) {
        const icpatch_row_ *row = (const icpatch_row_ *)(uintptr_t)ICPATCH_PEEK_(word);
        return (is_field_likely && ICPATCH_LIKELY_(icpatch_try_packed_(it, row))) ||
               icpatch_try_record_(it, row);
    }
    return icpatch_try_guard_(it, !is_field_likely);
}

ICPATCH_INLINE_ icpatch_answer icpatch_access_(const icpatch_host *host, icpatch_cache *cache,
                                               icpatch_cell *cell, icpatch_kind kind,
                                               bool is_field_likely, uint64_t receiver,
                                               uint64_t name, uint64_t value) {
    icpatch_try_ it = {host, cache, NULL, kind, receiver, name, value,
                       0,    0,     0,    NULL, NULL,     {0, 0, ICPATCH_OK, 0, 0}};
    // Or else GCC works the cell's address out twice: for the test, and for the call.
    ICPATCH_IN_REGISTER_(cell);
    it.cell = cell, it.tag = &cell->tag, it.new_map = &cell->word;
    if (!ICPATCH_TESTS_INLINE_ || !ICPATCH_LIKELY_(icpatch_hit_(&it, is_field_likely))) {
        // Copied field by field, so that a hit's answer stays in registers.
        icpatch_answer slow = icpatch_run(cache, cell, kind, receiver, name, value);
        it.answer.value = slow.value;
        it.answer.callee = slow.callee;
        it.answer.status = slow.status;
        it.answer.action = slow.action;
        it.answer.tag = slow.tag;
    }
    return it.answer;
}

#define ICPATCH_CELL_ const icpatch_host *host, icpatch_cache *cache, icpatch_cell *cell

// `receiver.name`, which is likely to be a field.
ICPATCH_INLINE_ icpatch_answer icpatch_load(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_LOAD, true, receiver, name, 0);
}

// The same kind as `icpatch_load`, where a method or another constant is likely.
ICPATCH_INLINE_ icpatch_answer icpatch_load_method(ICPATCH_CELL_, uint64_t receiver,
                                                   uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_LOAD, false, receiver, name, 0);
}

// `receiver.name = value`, where the receiver is likely to have that property.
ICPATCH_INLINE_ icpatch_answer icpatch_store(ICPATCH_CELL_, uint64_t receiver, uint64_t name,
                                             uint64_t value) {
    return icpatch_access_(host, cache, cell, ICPATCH_STORE, true, receiver, name, value);
}

// The same kind as `icpatch_store`, where it is likely to add the property.
ICPATCH_INLINE_ icpatch_answer icpatch_store_new(ICPATCH_CELL_, uint64_t receiver, uint64_t name,
                                                 uint64_t value) {
    return icpatch_access_(host, cache, cell, ICPATCH_STORE, false, receiver, name, value);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_load(ICPATCH_CELL_, uint64_t receiver, uint64_t key) {
    return icpatch_access_(host, cache, cell, ICPATCH_KEYED_LOAD, true, receiver, key, 0);
}

// The library does an append.
ICPATCH_INLINE_ icpatch_answer icpatch_keyed_store(ICPATCH_CELL_, uint64_t receiver, uint64_t key,
                                                   uint64_t value) {
    return icpatch_access_(host, cache, cell, ICPATCH_KEYED_STORE, false, receiver, key, value);
}

ICPATCH_INLINE_ icpatch_answer icpatch_address(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_ADDRESS, true, receiver, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_address(ICPATCH_CELL_, uint64_t receiver,
                                                     uint64_t key) {
    return icpatch_access_(host, cache, cell, ICPATCH_KEYED_ADDRESS, true, receiver, key, 0);
}

// Finds the target of `receiver.name(...)`, for the VM to call.
ICPATCH_INLINE_ icpatch_answer icpatch_call(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_CALL, false, receiver, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_word_load(ICPATCH_CELL_, uint64_t word, uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_WORD_LOAD, false, word, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_word_call(ICPATCH_CELL_, uint64_t word, uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_WORD_CALL, false, word, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_pair_load(ICPATCH_CELL_, uint64_t first, uint64_t second,
                                                 uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_PAIR_LOAD, false, first, name, second);
}

ICPATCH_INLINE_ icpatch_answer icpatch_pair_call(ICPATCH_CELL_, uint64_t first, uint64_t second,
                                                 uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_PAIR_CALL, false, first, name, second);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global(ICPATCH_CELL_, uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_GLOBAL, false, 0, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global_address(ICPATCH_CELL_, uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_GLOBAL_ADDRESS, true, 0, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global_call(ICPATCH_CELL_, uint64_t name) {
    return icpatch_access_(host, cache, cell, ICPATCH_GLOBAL_CALL, false, 0, name, 0);
}

#endif // ICPATCH_H
