// What real heaps need, as C asks for it: in cells and in machine code, in both modes.

#include "assembler.h"

#define ADDER EAGER(.one_adder_at_a_time = true)

// Runs a cell and a site in code of one kind, twice each, and checks what they give.
#define EACH_RUN(kind, before, receiver, value, wanted)                                            \
    do {                                                                                           \
        icpatch_cell cell = {0};                                                                   \
        Function code = callable(kind, NULL);                                                      \
        for (int run = 0; run < 4; run++) {                                                        \
            before;                                                                                \
            uint64_t got = run < 2 ? value_of(icpatch_run(vm.cache, &cell, kind, receiver, NAME, value)) \
                                   : code(receiver, value, 0);                                     \
            CHECK((wanted) || !(got | 1));                                                         \
        }                                                                                          \
        OK(icpatch_free_cells(vm.cache, &cell, 1));                                                \
    } while (0)

static void growable_compressed_fields(void) {
    static struct { uint32_t map, length, owner, fields, count, capacity, slots[4]; } object;
    const icpatch_narrow POINTER = {true, 2, WORD(&object)};
    const icpatch_storage FIELDS = {.size = sizeof FIELDS, .first_hop = 12, .proven_by_map = true,
                                    .length = {4, ICPATCH_IN_OBJECT, 16}, .capacity = {4, ICPATCH_IN_OBJECT, 20},
                                    .compressed = POINTER, .compressed_pointers = POINTER};
    const icpatch_layout layout = {.size = sizeof layout, .map_bytes = 4, .out_of_line = &FIELDS,
                                   .narrow = {true, 1, 1}, .compressed = POINTER};
    const uint64_t this = WORD(&object);
    host.layout = &layout;
    start(ADDER);
    object.length = 21, object.owner = 3, object.fields = 6, object.capacity = 2;
    vm.cases[1] = CASE(.action = ICPATCH_FIELD, .slot = 4, .narrow = true);
    vm.cases[2] = CASE(.action = ICPATCH_FIELD, .slot = 8);
    vm.cases[3] = CASE(.action = ICPATCH_TRANSITION, .slot = 1, .out_of_line = true, .word = 4);
    vm.cases[4] = CASE(.action = ICPATCH_FIELD, .slot = 1, .out_of_line = true);
    EACH_RUN(ICPATCH_LOAD, object.map = 1, this, 0, got == INTEGER(21));
    EACH_RUN(ICPATCH_LOAD, object.map = 2, this, 0, got == this + 12);
    EACH_RUN(ICPATCH_STORE, (object.map = 3, object.count = 1, object.slots[1] = 0), this, this + 20,
             object.map == 4 && object.count == 2 && object.slots[1] == 5);
    EACH_RUN(ICPATCH_WRITE_ADDRESS, (object.map = 3, object.count = 1), this, 0,
             got == WORD(&object.slots[1]) && object.map == 4 && object.count == 2);
    EACH_RUN(ICPATCH_LOAD, object.count = 0, this, 0, got == this + 20);
    EQ(seen.performs, 0);
    EACH_RUN(ICPATCH_STORE, (void)0, this, this + 21, object.slots[1] == 5);
    EQ(seen.performs, 4);
    stop();
    host.layout = &LAYOUT;
}

static void second_guards(void) {
    static uint64_t version;
    Object object = {.map = 1};
    start(NULL);
    vm.cases[1] = CASE(.action = ICPATCH_CONSTANT, .word = 5, .second_guard = {4, 4, NULL, 6, 2});
    vm.cases[2] = CASE(.action = ICPATCH_CONSTANT, .word = 6, .second_guard = {.bytes = 8, .address = &version});
    EACH_RUN(ICPATCH_LOAD, object.dirty = run % 2 ? 6 : 3, WORD(&object), 0, got == (run % 2 ? PERFORMED : 5));
    object.map = 2;
    EACH_RUN(ICPATCH_LOAD, version = (uint64_t)(run % 2) << 40, WORD(&object), 0, got == (run % 2 ? PERFORMED : 6));
    icpatch_cell cell = {0};
    version = 0;
    EQ(load(&cell, 2, NAME), 6);
    icpatch_second_guard kept = learnt(site_of(&cell)).how[0].second_guard;
    CHECK(kept.bytes == 8 && kept.address == &version && kept.value == 0);

    icpatch_ticket ticket = now();
#define REFUSES(text, ...) BAD(text, icpatch_offer(vm.cache, &ticket, site_of(&cell), 3, 0, &CASE(__VA_ARGS__)))
    REFUSES("`bytes`", .action = ICPATCH_CONSTANT, .second_guard = {.value = 1});
    REFUSES("excludes", .action = ICPATCH_CONSTANT, .second_guard = {4, 4, &version, 0, 0});
    REFUSES("excludes", .action = ICPATCH_FIELD, .narrow = true, .out_of_line = true);
    stop();
}

static size_t returned_to;
static __attribute__((noinline)) uint64_t add(uint64_t receiver, uint64_t word) {
    returned_to = (size_t)__builtin_return_address(0);
    return ((const Object *)(uintptr_t)receiver)->fields[0] + word;
}

static void calls(void) {
    Object object = {.map = 1, .fields = {100, 20}};
    Assembler a;
    start(NULL);
    vm.cases[1] = CASE(.action = ICPATCH_FIELD, .slot = FIELD(1), .calling = (size_t)add);
    vm.cases[2] = CASE(.action = ICPATCH_ACCESSOR, .word = 3, .calling = (size_t)add);
    Function call_field = wrap(&a, FORM(.kind = ICPATCH_CALL, .receiver = ICPATCH_RDI, .result = ICPATCH_RSI));
    for (; object.fields[1] < 23; object.fields[1]++) EQ(call_field(WORD(&object), 0, 0), 100 + object.fields[1]);
    EQ(learnt(a.ids[0]).how[0].calling, (size_t)add);

    object.map = 2;
    for (int has_room = 0; has_room < 2; has_room++) {
        uint32_t room = has_room ? ICPATCH_ROOM_ACCESSOR | ICPATCH_ROOM_FAR_TARGET : 0;
        Function get = wrap(&a, LOAD_FORM(.calls_accessors = true, .scratch = {ICPATCH_RSI, ICPATCH_R11}, .room = room));
        EQ(get(WORD(&object), 0, 0), 4); // The miss goes to `call`.
        EQ(get(WORD(&object), 0, 0), 103);
        uint64_t site;
        size_t end;
        OK(icpatch_site_returning_to(vm.cache, returned_to, &site, &end));
        CHECK(site == a.ids[0] && end == (size_t)get + a.after_site && (returned_to == end) == has_room);
        FAILS(ICPATCH_GONE, "", icpatch_site_returning_to(vm.cache, end + 1, &site, &end));
    }
    stop();
}

static char log_text[4096];
static int write_log(void *context, const char *text, size_t length) {
    strncat(context, text, length);
    return 0;
}

static void several_functions(void) {
    Assembler a = {0};
    log_text[0] = 0;
    start(EAGER(.log_count = 1, .logs = ICPATCH_MAKE(icpatch_log, .format = ICPATCH_JSON_LINES, .write = write_log, .context = log_text)));
    EMIT(&a, RET);
    emit_site(&a, LOAD_FORM(), NAME);
    EMIT(&a, RET);
    icpatch_code code = code_of(&a, ICPATCH_FRAME_LEAF);
    code.functions = ICPATCH_MAKE(icpatch_function, .offset = 1, .source = ICPATCH_MAKE(icpatch_source, .function = "inner"));
    code.function_count = 1;
    size_t address;
    OK(icpatch_install(vm.cache, &code, &address, NULL));
    log_text[0] = 0;
    EQ(((Function)(address + 1))(WORD(&((Object){.map = 1, .fields = {0, 9}})), 0, 0), 9);
    CHECK(strstr(log_text, "\"function\":\"inner\""));
    stop();
}

static int constants_held;
static void holds(void *self, uint64_t site, icpatch_reference what, uint64_t word) {
    constants_held += self == &vm && site + 1 && what == ICPATCH_HOLDS_CONSTANT && word == 5;
}

static void releases(void *self, icpatch_reference what, uint64_t word) {
    constants_held -= self == &vm && what == ICPATCH_HOLDS_CONSTANT && word == 5;
}

// This host has nothing but its layout, and counts references.
static void trying_and_counting(void) {
    const icpatch_host whole = host;
    host = (icpatch_host){.size = sizeof host, .layout = &LAYOUT, .shared = host.shared, .holds = holds, .releases = releases};
    static icpatch_cell cell;
    Object object = {.map = 1};
    icpatch_missed missed;
    start(NULL);
    for (int round = 0; round < 2; round++) {
        EQ(icpatch_try_run(vm.cache, &cell, ICPATCH_LOAD, WORD(&object), NAME, 0, &missed).action, ICPATCH_UNCACHED);
        CHECK(missed.wants_case);
        OK(icpatch_offer_missed(vm.cache, &missed, &CASE(.action = ICPATCH_ACCESSOR, .word = 5)));
        icpatch_answer answer = icpatch_try(&host, vm.cache, &cell, ICPATCH_LOAD, WORD(&object), NAME, 0, &missed);
        CHECK(answer.action == ICPATCH_ACCESSOR && answer.value == 5 && constants_held == 1);
        if (round) break;
        OK(icpatch_invalidate_map(vm.cache, 1));
        EQ(constants_held, host.shared);
        pass_grace_period();
        EQ(constants_held, 0);
    }
    BAD("can only try", icpatch_run(vm.cache, &cell, ICPATCH_LOAD, WORD(&object), NAME, 0).status);
    BAD("can only try", icpatch_miss(vm.cache, site_of(&cell), WORD(&object), 0, 0).status);
    BAD("can only try", icpatch_callable(vm.cache, ICPATCH_LOAD, NAME, NULL, &returned_to, NULL));
    object.map = 2;
    OK(icpatch_try(&host, vm.cache, &cell, ICPATCH_LOAD, WORD(&object), NAME, 0, &missed).status);
    OK(icpatch_invalidate(vm.cache, 1));
    FAILS(ICPATCH_STALE, "", icpatch_offer_missed(vm.cache, &missed, &CASE(.action = ICPATCH_CONSTANT)));
    stop();
    EQ(constants_held, 0);
    host = whole;
}

int main(void) {
    in_both_modes(growable_compressed_fields);
    in_both_modes(second_guards);
    in_both_modes(calls);
    in_both_modes(several_functions);
    in_both_modes(trying_and_counting);
}
