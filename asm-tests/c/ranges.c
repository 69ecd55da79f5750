// Numbers that are out of range, and arguments that are at odds, give an error and change nothing.

#include "assembler.h"

#define MAKE_STORAGE(...) ICPATCH_MAKE(icpatch_storage, __VA_ARGS__)
#define MAKE_IMMEDIATE(...)                                                                        \
    .immediates = ICPATCH_MAKE(icpatch_immediate, __VA_ARGS__), .immediate_count = 1

// Runs `call` for each row of `table`, which is `it`, with its size.
#define EACH_ROW(type, table, call)                                                                \
    for (size_t i = 0; i < COUNT(table); i++) {                                                    \
        type it = table[i];                                                                        \
        it.size = sizeof it;                                                                       \
        ROW(#table "[%zu]", i);                                                                    \
        call;                                                                                      \
    }

static void of_layouts(void) {
    icpatch_immediate nine[9];
    for (uint64_t i = 0; i < 9; i++)
        nine[i] = *ICPATCH_MAKE(icpatch_immediate, .map = 1 + i, .first = i, .last = i);
    const icpatch_layout LAYOUTS[] = {
        {.map_bytes = 0},
        {.map_bytes = UINT32_MAX},
        {.map_bytes = 4, .no_map = 1ull << 32},
        {.map_bytes = 8, .map_offset = 4},
        {.map_bytes = 8, .map_offset = INT32_MIN},
        {.map_bytes = 8, .tag_bits = 1},
        {.map_bytes = 8, .tag_mask = 0x100},
        {.map_bytes = 8, .tag_mask = UINT64_MAX},
        {.map_bytes = 8, .tag_mask = 0xf0f0ull << 48},
        {.map_bytes = 8, .only_out_of_line = true},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.stride = 4)},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.stride = 24)},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.stride = 256)},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.first_hop = INT32_MIN)},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.start = INT32_MAX)},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.length = {.bytes = 2})},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.length = {.bytes = 8, .block = 3})},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.length = {8, ICPATCH_IN_SECOND_HOP, 0})},
        {.map_bytes = 8, .elements = &SPILT},
        {.map_bytes = 8, .elements = &ELEMENTS, .index_bits = 1},
        {.map_bytes = 8, .elements = &ELEMENTS, .index_mask = 0xffffull << 48},
        {.map_bytes = 8, .elements = &ELEMENTS, .index_shift = 64},
        {.map_bytes = 8, MAKE_IMMEDIATE(.map = UINT64_MAX)},
        {.map_bytes = 8, .maps_are_nonzero = true, MAKE_IMMEDIATE(.map = 0)},
        {.map_bytes = 8, .maps_are_nonzero = true, .no_map = 1},
        // Each lacks what would switch it on.
        {.map_bytes = 8, .hole = 1},
        {.map_bytes = 8, .hole_value = 1},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.second_hop = 8)},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.hole = 1)},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.has_hole = true, .hole_value = 1)},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.length = {.offset = 8})},
        {.map_bytes = 8, .out_of_line = MAKE_STORAGE(.length = {.block = ICPATCH_IN_FIRST_HOP})},
        {.map_bytes = 8, MAKE_IMMEDIATE(.map = 1, .bits = 1)},
        {.map_bytes = 8, .immediates = nine},
        {.map_bytes = 4, MAKE_IMMEDIATE(.map = 1ull << 32)},
        {.map_bytes = 8, MAKE_IMMEDIATE(.map = 1, .first = 1)},
        {.map_bytes = 8, MAKE_IMMEDIATE(.map = 1, .mask = 1, .bits = 2)},
        {.map_bytes = 8, .immediates = nine, .immediate_count = 9},
        {.map_bytes = 8, .immediates = nine, .immediate_count = SIZE_MAX},
    };
    icpatch_host given = host;
    icpatch_cache *cache;
    EACH_ROW(icpatch_layout, LAYOUTS,
             (given.layout = &it, BAD("", icpatch_new(&given, &vm, NULL, &cache))));
}

static int discard(void *context, const char *text, size_t length) {
    return context || !text || !length;
}

static void of_options(void) {
    const icpatch_options OPTIONS[] = {
        {.strategy = 4},
        {.strategy = (icpatch_strategy)-1},
        {.warm_up = -2},
        {.warm_up = INT32_MAX},
        {.max_cases = 256},
        {.max_cases = -2},
        {.back_off_after = INT32_MIN},
        {.table_bits = 25},
        {.table_bits = 256},
        {.own_stubs = -2},
        {.code_limit = 1},
        {.code_limit = 1u << 31},
        {.code_limit = SIZE_MAX},
        {.logs = ICPATCH_MAKE(icpatch_log, .format = 3), .log_count = 1},
        {.logs = ICPATCH_MAKE(icpatch_log, .path = "log", .write = discard), .log_count = 1},
        {.logs = ICPATCH_MAKE(icpatch_log, .write = discard), .log_count = SIZE_MAX},
    };
    icpatch_cache *cache;
    EACH_ROW(icpatch_options, OPTIONS, BAD("", icpatch_new(&host, &vm, &it, &cache)));

    // No log's file is touched until every log has been checked.
    const icpatch_log logs[] = {*ICPATCH_MAKE(icpatch_log, .path = "log"),
                                *ICPATCH_MAKE(icpatch_log, .format = 3)};
    BAD("`format`", icpatch_new(&host, &vm, EAGER(.logs = logs, .log_count = 2), &cache));
    CHECK(!fopen("log", "r"));

    FAILS(ICPATCH_UNAVAILABLE, "missing",
          icpatch_new(&host, &vm, EAGER(.jitdump = "missing"), &cache));
    if (host.shared)
        FAILS(ICPATCH_UNAVAILABLE, "protect",
              icpatch_new(&host, &vm, EAGER(.strategy = ICPATCH_PROTECT), &cache));
}

static void of_cases(void) {
    static const uint64_t FACT = 1;
    static const icpatch_case CASES[] =
        {
            {.action = 11},
            {.action = ICPATCH_UNCACHED, .reason = "\xff"},
            {.action = ICPATCH_FIELD, .slot = -1, .out_of_line = true},
            {.action = ICPATCH_FIELD, .slot = 1ll << 32, .out_of_line = true},
            {.action = ICPATCH_FIELD, .slot = 8, .validity = &FACT, .validity_count = SIZE_MAX},
            {.action = ICPATCH_FIELD, .slot = 8, .validity = &FACT},
            {.action = ICPATCH_ELEMENT},
            {.action = ICPATCH_APPEND},
            {.action = ICPATCH_TARGET, .word = 1},
            {.action = ICPATCH_CONTINUE},
        },
                              UNFIT_CASES[] = {
                                  {.action = ICPATCH_TRANSITION, .slot = 8, .word = 2},
                                  {.action = ICPATCH_FIELD, .slot = 12},
                                  {.action = ICPATCH_FIELD, .slot = INT64_MIN},
                                  {.action = ICPATCH_FIELD, .slot = INT64_MAX - 7},
                                  {.action = ICPATCH_FIELD,
                                   .slot = UINT32_MAX,
                                   .out_of_line = true},
                                  {.action = ICPATCH_INHERITED, .slot = 8, .word = 1},
                              };
    icpatch_cell cell = {0};
    uint64_t sites[2];
    start(EAGER(.back_off_after = 255));
    EQ(load(&cell, 9, NAME), PERFORMED);
    sites[0] = site_of(&cell);
    callable(ICPATCH_LOAD, &sites[1]);
    icpatch_ticket ticket = now();
    for (uint64_t *site = sites; site < sites + 2; site++) {
        EACH_ROW(icpatch_case, CASES, BAD("", icpatch_offer(vm.cache, &ticket, *site, 1, 0, &it)));
        EACH_ROW(icpatch_case, UNFIT_CASES,
                 CHECK(icpatch_offer(vm.cache, &ticket, *site, 1, 0, &it)));
        CHECK(icpatch_offer(vm.cache, &ticket, *site, UINT32_MAX, 0, &vm.cases[1]));
        CHECK(icpatch_offer(vm.cache, &ticket, *site, 1ull << 32, 0, &vm.cases[1]));
        CHECK(icpatch_offer(vm.cache, &ticket, *site, INTEGER_MAP, 0, &vm.cases[1]));
        BAD("ticket", icpatch_offer(vm.cache, &(icpatch_ticket){{0}}, *site, 1, 0, &vm.cases[1]));
        BAD("no invalidation point", icpatch_arm(vm.cache, &ticket, site, 1, &FACT, 1));
        EQ(learnt(*site).count, 0);
    }
}

static void of_ids_and_cells(void) {
    static const uint64_t IDS[] = {0, 1, 0xffffffff, 1ull << 32, 0x100001000, UINT64_MAX};
    icpatch_cell cell = {0};
    icpatch_state state;
    icpatch_thread *thread;
    size_t size;
    start(NULL);
    icpatch_ticket ticket = now();
    for (const uint64_t *id = IDS; id < IDS + COUNT(IDS); id++) {
        ROW("id %#" PRIx64, *id);
        FAILS(ICPATCH_GONE, "", icpatch_feedback(vm.cache, *id, &state, NULL, NULL));
        FAILS(ICPATCH_GONE, "", icpatch_clear_site(vm.cache, *id));
        FAILS(ICPATCH_GONE, "", icpatch_disable_site(vm.cache, *id));
        FAILS(ICPATCH_GONE, "", icpatch_miss(vm.cache, *id, 0, 0, 0).status);
        FAILS(ICPATCH_GONE, "", icpatch_offer(vm.cache, &ticket, *id, 1, 0, &vm.cases[1]));
        FAILS(ICPATCH_GONE, "", icpatch_return_addresses(vm.cache, *id, &size, &size));
        FAILS(ICPATCH_GONE, "", icpatch_arm(vm.cache, &ticket, id, 1, NULL, 0));
        FAILS(ICPATCH_GONE, "", icpatch_free_code(vm.cache, *id));
    }
    BAD("`kind`", icpatch_run(vm.cache, &cell, 18, 0, NAME, 0).status);
    BAD("point", icpatch_run(vm.cache, &cell, ICPATCH_INVALIDATION_POINT, 0, NAME, 0).status);
    EQ(load(&cell, 1, NAME), 11);
    BAD("`cells`", icpatch_free_cells(vm.cache, &cell, SIZE_MAX));
    BAD("`cells`", icpatch_cells_moved(vm.cache, &cell, SIZE_MAX / sizeof cell));
    BAD("`points`", icpatch_arm(vm.cache, &ticket, IDS, SIZE_MAX, NULL, 0));
    icpatch_cell copy = cell, noise = {.link_ = UINT32_MAX};
    FAILS(ICPATCH_GONE, "", icpatch_free_cells(vm.cache, &copy, 1));
    FAILS(ICPATCH_GONE, "", icpatch_free_cells(vm.cache, &noise, 1));
    FAILS(ICPATCH_GONE, "", icpatch_cells_moved(vm.cache, &noise, 1));
    if (!host.shared) BAD("`shared`", icpatch_register_thread(vm.cache, &thread));
    CHECK(load(&cell, 1, NAME) == 11 && seen.lookups == 1);
    BAD("first ran as", icpatch_run(vm.cache, &cell, ICPATCH_STORE, 0, NAME, 0).status);
    EQ(load(&cell, 1, NAME), PERFORMED);
}

static void of_a_host_that_lacks_a_callback(void) {
    icpatch_cell cell = {0};
    size_t address;
    icpatch_host whole = host;
    host.call = NULL;
    host.resolve = NULL;
    start(NULL);
    BAD("`resolve`", icpatch_call(&host, vm.cache, &cell, 0, NAME).status);
    BAD("`resolve`", icpatch_callable(vm.cache, ICPATCH_GLOBAL_CALL, NAME, NULL, &address, NULL));
    EQ(load(&cell, 1, NAME), 11);
    icpatch_ticket ticket = now();
    BAD("`call`",
        icpatch_offer(vm.cache, &ticket, site_of(&cell), 2, 0, &CASE(.action = ICPATCH_ACCESSOR)));
    host = whole;
}

static void of_forms(void) {
#define LOADS .kind = ICPATCH_LOAD, .receiver = ICPATCH_RDI, .result = ICPATCH_RAX
#define STORES .kind = ICPATCH_STORE, .receiver = ICPATCH_RDI, .value = ICPATCH_RSI
    static const uint8_t NOP[] = {0x90};
    static const icpatch_form FORMS[] = {
        {.kind = 18},
        {.kind = ICPATCH_LOAD},
        {.kind = ICPATCH_LOAD, .receiver = ICPATCH_RDI},
        {.kind = ICPATCH_LOAD, .receiver = 17, .result = ICPATCH_RAX},
        {.kind = ICPATCH_LOAD, .receiver = ICPATCH_RSP, .result = ICPATCH_RAX},
        {.kind = ICPATCH_LOAD, .receiver = ICPATCH_R10, .result = ICPATCH_RAX},
        {.kind = ICPATCH_GLOBAL, .receiver = ICPATCH_RDI, .result = ICPATCH_RAX},
        {.kind = ICPATCH_PAIR_CALL, .receiver = ICPATCH_RDI},
        {LOADS, .value = ICPATCH_RSI},
        {LOADS, .scratch = {ICPATCH_RCX}},
        {LOADS, .scratch = {ICPATCH_RCX, ICPATCH_RCX}},
        {LOADS, .room = 2 * ICPATCH_ROOM_VERSION},
        {LOADS, .tail = true},
        {LOADS, .write_barrier = NOP, .write_barrier_length = 1},
        {STORES, .result = ICPATCH_RAX},
        {STORES, .write_barrier = NOP, .write_barrier_length = SIZE_MAX},
        {STORES, .write_barrier = NOP},
        {STORES, .write_barrier = NOP, .write_barrier_length = 1, .without_write_barrier = true},
    };
    const icpatch_template *made;
    size_t address;
    start(NULL);
    EACH_ROW(icpatch_form, FORMS, BAD("", icpatch_get_template(vm.cache, &it, &made)));
    BAD("`receiver`", icpatch_get_template(vm.cache, ICPATCH_MAKE(icpatch_form, .kind = 0), &made));
    BAD("`kind`", icpatch_callable(vm.cache, 18, NAME, NULL, &address, NULL));
    BAD("", icpatch_callable(vm.cache, ICPATCH_INVALIDATION_POINT, NAME, NULL, &address, NULL));
}

static void of_registers(const icpatch_registers *registers) {
    uint64_t *slot;
    BAD("`which`", icpatch_saved_register(registers, 17, &slot));
    BAD("not saved", icpatch_saved_register(registers, ICPATCH_RSP, &slot));
    BAD("not saved", icpatch_saved_register(registers, ICPATCH_NO_REGISTER, &slot));
}

static int refuse(void *context, const uint8_t *start, size_t length, uint8_t **writable) {
    return !context && start && length && writable;
}

static void refuses_code(const icpatch_code *code) {
    size_t address;
    BAD("", icpatch_install(vm.cache, code, &address, NULL));
    BAD("", icpatch_attach(vm.cache, code, ICPATCH_MAKE(icpatch_writer, .open = refuse), NULL));
}

static void of_code(void) {
    static Assembler a __attribute__((aligned(16)));
    icpatch_cache *other;
    const icpatch_template *foreign;
    icpatch_host other_host = host;
    other_host.shared = !host.shared;
    OK(icpatch_new(&other_host, &vm, NULL, &other));
    OK(icpatch_get_template(other, LOAD_FORM(), &foreign));
    start(NULL);
    vm.user_code = of_registers;
    EQ(wrap(&a, LOAD_FORM())(0, 0, 0), PERFORMED);
    const icpatch_site good = a.sites[0], twice[] = {good, good};
    const icpatch_template *own = good.code_template;
    const size_t end = sizeof a.bytes;
    const icpatch_site SITES[] = {
        {.code_template = foreign, .offset = good.offset},
        {.code_template = own, .offset = good.offset + 8},
        {.code_template = own, .offset = end},
        {.code_template = own, .offset = (1ull << 32) + good.offset},
        {.code_template = own, .offset = SIZE_MAX},
        {.code_template = own, .offset = SIZE_MAX - 7},
        {.code_template = own, .offset = good.offset, .slow_path = end},
        {.code_template = own, .offset = good.offset, .slow_path = SIZE_MAX},
    };
    EACH_ROW(icpatch_site, SITES,
             refuses_code(ICPATCH_MAKE(icpatch_code, .bytes = a.bytes, .length = end, .sites = &it,
                                       .site_count = 1)));
    const icpatch_code CODES[] = {
        {.bytes = a.bytes, .length = 0},
        {.bytes = a.bytes, .length = SIZE_MAX},
        {.bytes = a.bytes, .length = end, .frame = 3},
        {.bytes = a.bytes, .length = 1, .sites = &good, .site_count = 1},
        {.bytes = a.bytes, .length = end, .sites = twice, .site_count = 2},
        {.bytes = a.bytes, .length = end, .sites = twice, .site_count = SIZE_MAX},
    };
    EACH_ROW(icpatch_code, CODES, refuses_code(&it));

    icpatch_bytes padding, site;
    OK(icpatch_template_bytes(own, SIZE_MAX, &padding, &site));
    EQ(padding.length, host.shared);

    ROW("a point with no exit");
    a.length = a.site_count = 0;
    emit_site(&a, FORM(.kind = ICPATCH_INVALIDATION_POINT), NAME);
    a.length = end;
    icpatch_code code = code_of(&a, ICPATCH_FRAME_LEAF);
    refuses_code(&code);
    icpatch_free(other);
}

static void move_everything(void *context, icpatch_held *held) {
    const icpatch_held *move = context;
    if (held->what == move->what) held->word = move->word;
}

// A visitor cannot be given an error, so the cases go.
static void of_words_that_no_case_can_hold(void) {
    static const icpatch_held MOVES[] = {{.what = ICPATCH_HOLDS_MAP, .word = UINT32_MAX},
                                         {.what = ICPATCH_HOLDS_MAP, .word = 1ull << 32},
                                         {.what = ICPATCH_HOLDS_TARGET, .word = 0}};
    for (size_t i = 0; i < COUNT(MOVES); i++) {
        ROW("move %zu", i);
        icpatch_cell cell = {0};
        uint64_t site;
        start(NULL);
        vm.cases[1] = CASE(.action = ICPATCH_TARGET, .word = 0x1000);
        callable(ICPATCH_CALL, &site);
        Object object = {.map = 1};
        EQ(value_of(icpatch_call(&host, vm.cache, &cell, WORD(&object), NAME)), 0x1000);
        EQ(value_of(icpatch_miss(vm.cache, site, WORD(&object), 0, 0)), 0x1000);
        BAD("null", icpatch_retarget(vm.cache, 0x1000, 0));
        icpatch_held move = MOVES[i];
        OK(icpatch_visit(vm.cache, move_everything, &move));
        EQ(learnt(site).count + learnt(site_of(&cell)).count, 0);
    }
}

int main(void) {
    of_layouts();
    in_both_modes(of_options);
    in_both_modes(of_cases);
    in_both_modes(of_ids_and_cells);
    in_both_modes(of_a_host_that_lacks_a_callback);
    in_both_modes(of_forms);
    in_both_modes(of_code);
    in_both_modes(of_words_that_no_case_can_hold);
    stop();
}
