// Every kind of site, and every option of a form, as machine code that is run.

#include "assembler.h"

static uint64_t target(uint64_t first, uint64_t second, uint64_t third) {
    return first + 2 * second + 3 * third;
}

static uint64_t other_target(uint64_t first, uint64_t second, uint64_t third) {
    return ~target(first, second, third);
}

// The form with a C function's registers.
static icpatch_form form_of(icpatch_kind kind) {
    enum { RECEIVER = 1, KEY = 2, VALUE = 4, RESULT = 8 };
    static const int NEEDS[] = {RECEIVER | RESULT,
                                RECEIVER | VALUE,
                                RECEIVER | KEY | RESULT,
                                RECEIVER | KEY | VALUE,
                                RECEIVER | RESULT,
                                RECEIVER | KEY | RESULT,
                                RECEIVER,
                                RECEIVER | RESULT,
                                RECEIVER,
                                RECEIVER | KEY | RESULT,
                                RECEIVER | KEY,
                                RESULT,
                                RESULT,
                                0};
    icpatch_form form = *FORM(.kind = kind);
    if (NEEDS[kind] & RECEIVER) form.receiver = ICPATCH_RDI;
    if (NEEDS[kind] & KEY) form.key = ICPATCH_RSI;
    if (NEEDS[kind] & VALUE) form.value = form.key ? ICPATCH_RDX : ICPATCH_RSI;
    if (NEEDS[kind] & RESULT) form.result = ICPATCH_RAX;
    return form;
}

static void every_kind_warms_up_learns_and_hits(void) {
    uint64_t elements[2] = {20, 21};
    Object object = {.map = 1, .fields = {10, 11}, .elements = elements, .length = 2};
    const uint64_t self = WORD(&object), one = INTEGER(1);
    const icpatch_case field = CASE(.action = ICPATCH_FIELD, .slot = FIELD(1)),
                       element = CASE(.action = ICPATCH_ELEMENT),
                       constant = CASE(.action = ICPATCH_CONSTANT, .word = 7),
                       method = CASE(.action = ICPATCH_TARGET, .word = (size_t)target),
                       variable = CASE(.action = ICPATCH_INHERITED, .slot = FIELD(1), .word = self);
    const struct {
        const icpatch_case *how;
        uint64_t first, second, wanted, *stored;
    } TABLE[] = {
        [ICPATCH_LOAD] = {&field, self, 0, 11, NULL},
        [ICPATCH_STORE] = {&field, self, 11, 11, &object.fields[1]},
        [ICPATCH_KEYED_LOAD] = {&element, self, one, 21, NULL},
        [ICPATCH_KEYED_STORE] = {&element, self, one, 9, &elements[1]},
        [ICPATCH_ADDRESS] = {&field, self, 0, WORD(&object.fields[1]), NULL},
        [ICPATCH_KEYED_ADDRESS] = {&element, self, one, WORD(&elements[1]), NULL},
        [ICPATCH_CALL] = {&method, self, 5, target(self, 5, 9), NULL},
        [ICPATCH_WORD_LOAD] = {&constant, 1, 0, 7, NULL},
        [ICPATCH_WORD_CALL] = {&method, 1, 5, target(1, 5, 9), NULL},
        [ICPATCH_PAIR_LOAD] = {&constant, 1, 5, 7, NULL},
        [ICPATCH_PAIR_CALL] = {&method, 1, 5, target(1, 5, 9), NULL},
        [ICPATCH_GLOBAL] = {&constant, 0, 0, 7, NULL},
        [ICPATCH_GLOBAL_ADDRESS] = {&variable, 0, 0, WORD(&object.fields[1]), NULL},
        [ICPATCH_GLOBAL_CALL] = {&method, 4, 5, target(4, 5, 9), NULL},
    };
    for (size_t i = 0; i < 2 * COUNT(TABLE); i++) {
        icpatch_kind kind = (icpatch_kind)(i / 2);
        ROW("kind %d, callable %zu, shared %d", kind, i % 2, host.shared);
        uint64_t first = TABLE[kind].first, second = TABLE[kind].second,
                 *stored = TABLE[kind].stored;
        start(ICPATCH_MAKE(icpatch_options, .warm_up = 1));
        vm.asks_for_access_site = true;
        vm.resolves_to = (size_t)other_target;
        vm.cases[0] = vm.cases[1] = *TABLE[kind].how;
        elements[1] = 21;
        Assembler a;
        icpatch_form form = form_of(kind);
        Function function = i % 2 ? callable(kind, a.ids) : wrap(&a, &form);

        uint64_t slow = function(first, second, 9);
        if (!stored) EQ(slow, TABLE[kind].how == &method ? ~TABLE[kind].wanted : PERFORMED);
        CHECK(seen.access_site == a.ids[0] && seen.access.kind == kind && seen.access.registers);
        EQ(seen.access.receiver, form.receiver ? first : 0);
        EQ(seen.access.second, kind == ICPATCH_PAIR_LOAD || kind == ICPATCH_PAIR_CALL ? second : 0);
        EQ(seen.access.name, TABLE[kind].how == &element ? one : NAME);
        EQ(seen.access.value, stored ? TABLE[kind].wanted : 0);
        for (int run = 0; run < 3; run++) {
            if (stored) *stored = 0;
            uint64_t got = function(first, second, 9);
            EQ(stored ? *stored : got, TABLE[kind].wanted);
        }
        CHECK(seen.lookups == 1 && seen.performs + seen.resolves == 1);
        EQ(seen.barriers, stored ? 3 : 0);
        EQ(learnt(a.ids[0]).state, ICPATCH_MONOMORPHIC);
    }
}

static void room_puts_a_case_inline(void) {
    uint64_t slots[2] = {20, 21};
    Object object = {.fields = {10}, .spilt = slots, .elements = slots, .capacity = 2};
    const uint64_t self = WORD(&object), key = INTEGER(0);
    const struct {
        uint32_t room;
        icpatch_kind kind;
        icpatch_case how;
        uint64_t receiver, key, wanted;
    } TABLE[] = {
        {ICPATCH_ROOM_FIELD, ICPATCH_KEYED_LOAD, CASE(.action = ICPATCH_FIELD, .slot = FIELD(0)),
         self, NAME, 10},
        {ICPATCH_ROOM_OUT_OF_LINE, ICPATCH_LOAD,
         CASE(.action = ICPATCH_FIELD, .slot = 1, .out_of_line = true), self, 0, 21},
        {ICPATCH_ROOM_CONSTANT, ICPATCH_LOAD, CASE(.action = ICPATCH_CONSTANT, .word = self), self,
         0, self},
        {ICPATCH_ROOM_INHERITED, ICPATCH_LOAD,
         CASE(.action = ICPATCH_INHERITED, .slot = FIELD(0), .word = self), self, 0, 10},
        {ICPATCH_ROOM_ELEMENT | ICPATCH_ROOM_FIELD, ICPATCH_KEYED_LOAD,
         CASE(.action = ICPATCH_ELEMENT), self, key, 20},
        {ICPATCH_ROOM_FAR_TARGET, ICPATCH_CALL,
         CASE(.action = ICPATCH_TARGET, .word = (size_t)target), self, 0, self},
        {ICPATCH_ROOM_IMMEDIATE | ICPATCH_ROOM_CONSTANT, ICPATCH_LOAD,
         CASE(.action = ICPATCH_CONSTANT, .word = 7), INTEGER(3), 0, 7},
        {ICPATCH_ROOM_ANY, ICPATCH_LOAD, CASE(.action = ICPATCH_ABSENT, .word = 8), self, 0, 8},
        {ICPATCH_ROOM_TRANSITION, ICPATCH_STORE,
         CASE(.action = ICPATCH_TRANSITION, .slot = FIELD(1), .word = 2), self, 0, 2},
        {ICPATCH_ROOM_APPEND, ICPATCH_KEYED_STORE, CASE(.action = ICPATCH_APPEND), self, INTEGER(1),
         2},
    };
    for (size_t i = 0; i < COUNT(TABLE); i++) {
        ROW("room %" PRIu32, TABLE[i].room);
        Assembler a;
        start(NULL);
        vm.cases[1] = vm.cases[INTEGER_MAP] = TABLE[i].how;
        icpatch_form form = form_of(TABLE[i].kind);
        form.room = TABLE[i].room;
        Function function = wrap(&a, &form);
        for (int run = 0; run < 3; run++) {
            object.length = object.map = 1;
            uint64_t got = function(TABLE[i].receiver, TABLE[i].key, 0);
            EQ(form.key && form.value ? object.length
               : form.value           ? object.map
                                      : got,
               TABLE[i].wanted);
        }
        CHECK(learnt(a.ids[0]).cached[0].is_inline && seen.lookups == 1);
        EQ(seen.barriers, form.value ? 3 : 0);
    }
}

static void a_site_holds_its_first_case_inline(void) {
    Assembler a;
    start(NULL);
    Function function = wrap(&a, LOAD_FORM());
    for (uint32_t map = 1; map <= 4; map++) {
        EQ(function(WORD((&(Object){.map = map, .fields = {10, 11, 12, 13}})), 0, 0), 10 + map % 4);
        EQ(learnt(a.ids[0]).cached[map - 1].is_inline, map == 1);
    }
}

static size_t length_of(const icpatch_form *form) {
    icpatch_bytes padding, site;
    OK(icpatch_template_bytes(template_of(form), 0, &padding, &site));
    return site.length;
}

static void a_form_has_one_template(void) {
    start(NULL);
    CHECK(template_of(LOAD_FORM()) == template_of(LOAD_FORM()));
    CHECK(template_of(LOAD_FORM()) != template_of(LOAD_FORM(.clobbers_vectors = true)));
    CHECK(length_of(LOAD_FORM(.without_tag_test = true)) < length_of(LOAD_FORM()));
}

static void a_hit_runs_the_barrier_of_its_form(void) {
    uint8_t barrier[] = {0xff, 0x47, offsetof(Object, dirty)}; // inc dword [rdi + dirty]
    Object object = {.map = 1};
    Assembler a;
    start(NULL);
    Function store =
        wrap(&a, FORM(.kind = ICPATCH_STORE, .receiver = ICPATCH_RDI, .value = ICPATCH_RSI,
                      .write_barrier = barrier, .write_barrier_length = sizeof barrier));
    memset(barrier, 0xcc, sizeof barrier);
    for (uint64_t value = 1; value <= 3; value++) store(WORD(&object), value, 0);
    CHECK(object.fields[1] == 3 && object.dirty == 2);
    CHECK(seen.barriers == 1 && seen.barrier[0] == WORD(&object) && seen.barrier[1] == 1);
}

static size_t returned_to;

static uint64_t give_callee(uint64_t word, uint64_t callee, uint64_t third) {
    returned_to = (size_t)__builtin_return_address(0);
    return word + callee + third;
}

static void a_target_gets_its_callee_and_a_known_return_address(void) {
    Assembler a;
    size_t after_hit, after_miss;
    start(ICPATCH_MAKE(icpatch_options, .warm_up = 1));
    vm.resolves_to = (size_t)give_callee;
    vm.cases[1] = CASE(.action = ICPATCH_TARGET, .word = vm.resolves_to, .callee = 40);
    icpatch_form form = *FORM(.kind = ICPATCH_WORD_CALL, .receiver = ICPATCH_RDI,
                              .result = ICPATCH_RSI, .room = ICPATCH_ROOM_FAR_TARGET);
    Function function = wrap(&a, &form);
    OK(icpatch_return_addresses(vm.cache, a.ids[0], &after_hit, &after_miss));
    EQ(after_hit, (size_t)function + a.after_site);
    EQ(function(1, 0, 2), RESOLVED + 3);
    EQ(returned_to, after_miss);
    for (int run = 0; run < 2; run++) EQ(function(1, 0, 2), 43);
    EQ(returned_to, after_hit);

    OK(icpatch_retarget(vm.cache, (size_t)give_callee, (size_t)target));
    CHECK(function(1, 0, 2) == target(1, 40, 2) && seen.lookups == 1);

    form.tail = true;
    a = (Assembler){.length = 0};
    emit_site(&a, &form, NAME);
    function = install(&a, ICPATCH_FRAME_LEAF);
    for (int run = 0; run < 3; run++) EQ(function(1, 0, 2), run ? 43 : RESOLVED + 3);
    OK(icpatch_return_addresses(vm.cache, a.ids[0], &after_hit, &after_miss));
    CHECK(!after_hit && !after_miss);
}

static size_t stack_pointer, resume_address;

static void move_rdx(const icpatch_registers *registers) {
    uint64_t *slot, *frame_pointer;
    OK(icpatch_saved_register(registers, ICPATCH_RDX, &slot));
    *slot += 100;
    OK(icpatch_saved_register(registers, ICPATCH_RBP, &frame_pointer));
    OK(icpatch_saved_frame(registers, &stack_pointer, &resume_address));
    EQ(stack_pointer, *frame_pointer);
}

static void user_code_updates_saved_registers(void) {
    Assembler a = {.length = 0};
    start(NULL);
    vm.cases[2] = CASE(.action = ICPATCH_ACCESSOR, .word = 40);
    vm.user_code = move_rdx;
    EMIT(&a, ENTER);
    icpatch_site *site = emit_site(&a, LOAD_FORM(), NAME);
    site->line = 3;
    site->column = 4;
    EMIT(&a, "\x48\x01\xd0" LEAVE); // add rax, rdx
    Function function = install(&a, ICPATCH_FRAME_POINTER);
    Object object = {.map = 2};
    for (int run = 0; run < 3; run++) {
        EQ(function(WORD(&object), 0, 5), 41 + 105);
        EQ(resume_address, (size_t)function + a.after_site);
    }
    CHECK(seen.calls == 3 && seen.accessor.receiver == WORD(&object));
    EQ(function(0, 0, 5), PERFORMED + 105);
    CHECK(seen.access.line == 3 && seen.access.column == 4);
}

static unsigned misses;

static uint64_t by_miss(uint64_t receiver, uint64_t key, uint64_t value, uint64_t site) {
    misses++;
    return value_of(icpatch_miss(vm.cache, site, receiver, key, value));
}

static uint64_t by_miss_call(uint64_t first, uint64_t second, uint64_t third, uint64_t site) {
    return ((Function)by_miss(first, second, 0, site))(first, second, third);
}

static uint64_t by_offer(uint64_t receiver, uint64_t key, uint64_t value, uint64_t site) {
    const Object *object = (const Object *)receiver;
    icpatch_ticket ticket = now();
    misses++;
    OK(icpatch_offer(vm.cache, &ticket, site, object->map, key, &vm.cases[object->map]));
    return object->fields[object->map] + value;
}

static void a_site_has_a_slow_path_of_its_own(void) {
    Object object = {.map = 1, .fields = {10, 11}};
    const struct {
        icpatch_kind kind;
        uint64_t (*slow)(uint64_t, uint64_t, uint64_t, uint64_t);
        uint64_t first, wanted;
    } TABLE[] = {{ICPATCH_LOAD, by_miss, WORD(&object), 11},
                 {ICPATCH_KEYED_LOAD, by_miss, WORD(&object), 11},
                 {ICPATCH_KEYED_LOAD, by_offer, WORD(&object), 11},
                 {ICPATCH_PAIR_CALL, by_miss_call, 2, target(2, NAME, 0)}};
    for (size_t i = 0; i < COUNT(TABLE); i++) {
        ROW("slow path %zu", i);
        start(NULL);
        misses = 0;
        vm.cases[2] = CASE(.action = ICPATCH_TARGET, .word = (size_t)target);
        // The site's id arrives as the fourth argument.
        icpatch_form form = form_of(TABLE[i].kind);
        form.scratch[0] = ICPATCH_RCX;
        form.scratch[1] = ICPATCH_R8;
        form.tail = !form.result;
        Assembler a = {.length = 0};
        icpatch_site *site = emit_site(&a, &form, NAME);
        EMIT(&a, RET);
        site->slow_path = a.length;
        emit_jump(&a, (size_t)TABLE[i].slow);
        Function function = install(&a, ICPATCH_FRAME_LEAF);
        for (int run = 0; run < 3; run++) EQ(function(TABLE[i].first, NAME, 0), TABLE[i].wanted);
        CHECK(misses == 1 && seen.lookups == (TABLE[i].slow != by_offer));
    }
}

static void a_point_does_nothing_only_while_it_is_armed(void) {
    static const uint64_t FACTS[] = {70, 71};
    Assembler a = {.length = 0};
    start(NULL);
    icpatch_site *point = emit_site(&a, FORM(.kind = ICPATCH_INVALIDATION_POINT), NAME);
    EMIT(&a, "\x48\x89\xf8" RET); // mov rax, rdi
    point->slow_path = a.length;
    EMIT(&a, "\x48\x89\xf0" RET); // mov rax, rsi
    Function function = install(&a, ICPATCH_FRAME_LEAF);
    for (size_t fact = 0; fact < COUNT(FACTS); fact++) {
        pass_grace_period();
        icpatch_ticket ticket = now();
        EQ(function(1, 2, 0), 2);
        OK(icpatch_arm(vm.cache, &ticket, a.ids, 1, FACTS, 2));
        EQ(function(1, 2, 0), 1);
        EQ(learnt(a.ids[0]).how[0].action, ICPATCH_CONTINUE);
        OK(icpatch_invalidate(vm.cache, FACTS[fact]));
        FAILS(ICPATCH_STALE, "", icpatch_arm(vm.cache, &ticket, a.ids, 1, FACTS, 2));
        EQ(function(1, 2, 0), 2);
    }
    OK(icpatch_disable_site(vm.cache, a.ids[0]));
    icpatch_ticket ticket = now();
    FAILS(ICPATCH_REFUSED, "disabled", icpatch_arm(vm.cache, &ticket, a.ids, 1, FACTS, 2));
    EQ(function(1, 2, 0), 2);
}

int main(void) {
    in_both_modes(every_kind_warms_up_learns_and_hits);
    room_puts_a_case_inline();
    a_site_holds_its_first_case_inline();
    a_form_has_one_template();
    in_both_modes(a_hit_runs_the_barrier_of_its_form);
    in_both_modes(a_target_gets_its_callee_and_a_known_return_address);
    in_both_modes(user_code_updates_saved_registers);
    in_both_modes(a_site_has_a_slow_path_of_its_own);
    in_both_modes(a_point_does_nothing_only_while_it_is_armed);
    stop();
}
