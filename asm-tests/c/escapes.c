// An error leaves `perform`, `call` and `resolve`, by every way that leads to them.

#include "assembler.h"
#include "errors.h"

size_t __sanitizer_get_current_allocated_bytes(void);

enum Route { CELL, MISS, CALLABLE, INSTALLED, OWN_SLOW_PATH, ROUTES };
enum { ACCESSOR_MAP = 9, UNCACHED_MAP };

static enum Route route;
static icpatch_kind kind;
static icpatch_cell cell;
static Function function;
static uint64_t site;
static Object object;

static uint64_t target(uint64_t receiver) {
    return ((const Object *)receiver)->fields[1];
}

static uint64_t by_miss(uint64_t receiver, uint64_t value, uint64_t site) {
    uint64_t got = value_of(icpatch_miss(vm.cache, site, receiver, 0, value));
    return kind == ICPATCH_CALL ? ((uint64_t(*)(uint64_t))got)(receiver) : got;
}

static uint64_t run(void) {
    uint64_t self = WORD(&object);
    if (route == MISS) return by_miss(self, 11, site);
    if (route != CELL) return function(self, 11, 0);
    if (kind == ICPATCH_LOAD) return value_of(icpatch_load(&host, vm.cache, &cell, self, NAME));
    if (kind == ICPATCH_STORE)
        return value_of(icpatch_store(&host, vm.cache, &cell, self, NAME, 11));
    return ((uint64_t(*)(uint64_t))value_of(icpatch_call(&host, vm.cache, &cell, self, NAME)))(
        self);
}

static void body(void) {
    run();
}

// Some errors come from an access inside an access, and leave both.
static void user_code(const icpatch_registers *registers) {
    static unsigned count;
    EQ(registers != NULL, route == CALLABLE || route == INSTALLED);
    if (++count % 3 == 0) run();
    raise_error();
}

static void make_site(void) {
    Assembler a = {.length = 0};
    icpatch_form form =
        *FORM(.kind = kind, .receiver = ICPATCH_RDI, .scratch = {ICPATCH_RDX, ICPATCH_RCX});
    if (kind == ICPATCH_LOAD) form.result = ICPATCH_RAX;
    if (kind == ICPATCH_STORE) form.value = ICPATCH_RSI;
    cell = (icpatch_cell){0};
    if (route == INSTALLED) {
        function = wrap(&a, &form);
    } else if (route == OWN_SLOW_PATH) {
        form.tail = kind == ICPATCH_CALL;
        icpatch_site *it = emit_site(&a, &form, NAME);
        EMIT(&a, RET);
        it->slow_path = a.length;
        emit_jump(&a, (size_t)by_miss);
        function = install(&a, ICPATCH_FRAME_LEAF);
    } else {
        function = callable(kind, a.ids);
    }
    site = a.ids[0];
}

// Errors leave the site as it warms up, learns, hits and waits. Then it still learns and forgets.
static void run_round(void) {
    for (int i = 0; i < 6; i++) {
        object.map = i % 2 ? UNCACHED_MAP : ACCESSOR_MAP;
        CHECK(raises(body));
    }
    if (route == CELL) site = site_of(&cell);
    EQ(learnt(site).count, kind != ICPATCH_CALL);
    for (object.map = 1; object.map <= 6; object.map++) {
        object.fields[1] = kind == ICPATCH_STORE ? 0 : 11;
        uint64_t got = run();
        EQ(kind == ICPATCH_STORE ? object.fields[1] : got, 11);
    }
    // In the megamorphic table too.
    object.map = ACCESSOR_MAP;
    CHECK(raises(body));
    OK(icpatch_invalidate_all(vm.cache));
    OK(icpatch_clear_site(vm.cache, site));
    EQ(learnt(site).count, 0);
    pass_grace_period();
}

static int discard(void *context, const char *text, size_t length) {
    CHECK(!context && text && length);
    return 0;
}

static void errors_leave_nothing_behind(void) {
    static const icpatch_kind KINDS[] = {ICPATCH_LOAD, ICPATCH_STORE, ICPATCH_CALL};
    const icpatch_log *log = ICPATCH_MAKE(icpatch_log, .write = discard);
    for (size_t i = 0; i < ROUTES * COUNT(KINDS); i++) {
        route = i / COUNT(KINDS);
        kind = KINDS[i % COUNT(KINDS)];
        ROW("route %d, kind %d, shared %d", route, kind, host.shared);
        start(ICPATCH_MAKE(icpatch_options, .unwind = true, .back_off_after = 255, .table_bits = 4,
                           .logs = log, .log_count = 1));
        for (int map = 1; map <= 6; map++)
            vm.cases[map] = kind == ICPATCH_CALL
                                ? CASE(.action = ICPATCH_TARGET, .word = (size_t)target)
                                : CASE(.action = ICPATCH_FIELD, .slot = FIELD(1));
        if (kind != ICPATCH_CALL)
            vm.cases[ACCESSOR_MAP] = CASE(.action = ICPATCH_ACCESSOR, .word = 40);
        vm.user_code = user_code;
        make_site();

        // A leak, or a thread that seemed to be in a hit for ever, would make every round cost
        // memory.
        for (int round = 0; round < 20; round++) run_round();
        size_t allocated = __sanitizer_get_current_allocated_bytes();
        for (int round = 0; round < 40; round++) run_round();
        EQ(__sanitizer_get_current_allocated_bytes(), allocated);
        CHECK(kind == ICPATCH_CALL ? seen.resolves >= 400
                                   : seen.performs >= 200 && seen.calls >= 180);
    }
}

int main(void) {
    in_both_modes(errors_leave_nothing_behind);
    stop();
}
