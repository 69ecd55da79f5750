// What a case does, as the manual says it and with no cache.

#ifndef ORACLE_H
#define ORACLE_H

#include "layouts.h"

typedef struct {
    icpatch_kind kind;
    // Null unless the receiver is an object.
    Object *object;
    uint64_t receiver, second, name, value;
    bool is_index;
    int64_t index;
} Access;

typedef struct {
    icpatch_answer answer;
    unsigned barriers;
} Outcome;

static bool is_store(icpatch_kind kind) {
    return kind == ICPATCH_STORE || kind == ICPATCH_KEYED_STORE;
}

static bool is_address(icpatch_kind kind) {
    return kind == ICPATCH_ADDRESS || kind == ICPATCH_KEYED_ADDRESS ||
           kind == ICPATCH_GLOBAL_ADDRESS;
}

// The first of the layout's sets that has `value`, or -1.
static int set_of(uint64_t value) {
    for (size_t i = 0; i < layout.immediate_count; i++) {
        icpatch_immediate set = immediates[i];
        if (set.mask ? (value & set.mask) == set.bits : value - set.first <= set.last - set.first)
            return (int)i;
    }
    return -1;
}

static uint64_t accessor_result(uint64_t accessor, uint64_t receiver) {
    return accessor * 3 + receiver;
}

// Does what `how` says. If the host has to, it changes nothing and gives `ICPATCH_UNCACHED`.
static Outcome oracle(const Access *access, const icpatch_case *how, bool shared) {
    const Outcome uncached = {{0}, 0};
    Outcome out = {{how->word, how->callee, ICPATCH_OK, (uint8_t)how->action, how->tag}, 0};
    Object *object = access->object;
    bool stores = is_store(access->kind), adds = how->action == ICPATCH_TRANSITION;
    bool is_element = how->action == ICPATCH_ELEMENT || how->action == ICPATCH_APPEND;
    switch (how->action) {
    case ICPATCH_UNCACHED:
        return uncached;
    case ICPATCH_ACCESSOR:
        out.answer.value = accessor_result(how->word, access->receiver);
        return out;
    case ICPATCH_CONSTANT:
    case ICPATCH_ABSENT:
    case ICPATCH_TARGET:
        return out;
    case ICPATCH_INHERITED:
        object = (Object *)(uintptr_t)(how->word - layout.tag_bits);
        break;
    default:
        break;
    }

    uint64_t *slot, hole = layout.hole, hole_value = layout.hole_value;
    bool has_hole = false, reads_hole = layout.reads_hole;
    if (is_element || how->out_of_line) {
        int which = is_element ? ELEMENTS : SPILT;
        const icpatch_storage *storage = &storages[which];
        int64_t index = is_element ? access->index : how->slot;
        int64_t length = storage->length.bytes ? (int64_t)GET(object, which, length) : SLOTS;
        if (!object->chains[which].head.next) return uncached;
        if (how->action == ICPATCH_APPEND && index == length && !shared &&
            length < (int64_t)GET(object, which, capacity)) {
            SET(object, which, length, (uint64_t)++length);
            adds = true;
        }
        if (index < 0 || index >= length) return uncached;
        slot = slot_at(object, which, index);
        has_hole = storage->has_hole;
        reads_hole = storage->reads_hole;
        hole = storage->hole;
        hole_value = storage->hole_value;
    } else {
        slot = (uint64_t *)object + how->slot / 8;
    }

    if (adds && shared) return uncached;
    bool at_hole = !adds && (has_hole || reads_hole) && *slot == hole;
    if (at_hole && (!reads_hole || is_address(access->kind))) return uncached;
    out.answer.value = is_address(access->kind) ? WORD(slot) : at_hole ? hole_value : *slot;
    if (is_element) out.answer.action = ICPATCH_ELEMENT;
    if (stores) *slot = access->value;
    if (how->action == ICPATCH_TRANSITION) set_map(object, how->word);
    out.barriers = stores;
    return out;
}

#endif
