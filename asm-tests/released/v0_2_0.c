// A VM written against icpatch 0.2.0. Never edit it: if it fails, the library has broken a promise.

#include <icpatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEED(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, icpatch_error()), exit(1)))
#define OK(call) NEED((call) == ICPATCH_OK)

enum { NUMBER = 1, EMPTY, BOX };  // maps
enum { X = 1, SIZE, LIMIT };      // names, and their validity cells

typedef struct {
    uint64_t map, x;
} Object;

typedef uint64_t (*Method)(uint64_t);
static uint64_t untag(uint64_t self) { return self >> 1; }
static uint64_t unbox(uint64_t self) { return ((const Object *)self)->x; }
static uint64_t zero(uint64_t self) { return self & 0; }

typedef struct {
    Method of_objects;
    uint64_t limit;
    int slow_calls, lines;
} Vm;

static size_t method_of(const Vm *vm, uint64_t self) {
    return (size_t)(self & 1 ? untag : vm->of_objects);
}

static void on_lookup(void *context, const icpatch_lookup *it) {
    Vm *vm = context;
    icpatch_case found = {.size = sizeof found, .validity = &it->name, .validity_count = 1};
    vm->slow_calls++;
    if (it->kind == ICPATCH_CALL) {
        found.action = ICPATCH_TARGET, found.word = method_of(vm, it->receiver), found.tag = 9;
    } else if (it->kind == ICPATCH_GLOBAL) {
        found.action = ICPATCH_CONSTANT, found.word = vm->limit;
    } else {
        found.action = it->map == EMPTY ? ICPATCH_TRANSITION : ICPATCH_FIELD;
        found.slot = offsetof(Object, x), found.word = BOX;
    }
    OK(icpatch_found(it, &found));
}

static uint64_t on_perform(void *context, const icpatch_access *it) {
    Vm *vm = context;
    vm->slow_calls++;
    if (it->kind == ICPATCH_GLOBAL) return vm->limit;
    if (it->kind == ICPATCH_STORE) *(Object *)it->receiver = (Object){BOX, it->value};
    return unbox(it->receiver);
}

static size_t on_resolve(void *vm, const icpatch_access *it, uint64_t *callee) {
    *callee = 0;
    return method_of(vm, it->receiver);
}

static int on_log(void *vm, const char *text, size_t length) {
    while (length--) ((Vm *)vm)->lines += text[length] == '\n';
    return 0;
}

static void kill_constants(void *count, icpatch_held *held) {
    held->is_dead = held->what == ICPATCH_HOLDS_CONSTANT;
    *(int *)count += held->is_dead;
}

static const icpatch_immediate NUMBERS = {.size = sizeof NUMBERS, .map = NUMBER, .mask = 1, .bits = 1};
static const icpatch_layout LAYOUT = {.size = sizeof LAYOUT, .tag_mask = 1, .map_bytes = 8,
                                      .immediates = &NUMBERS, .immediate_count = 1};
static const icpatch_host HOST = {.size = sizeof HOST, .layout = &LAYOUT, .lookup = on_lookup,
                                  .perform = on_perform, .resolve = on_resolve};

static Method tail_call(icpatch_cache *cache, uint64_t *site_id) {
    const icpatch_template *send;
    icpatch_bytes padding, site;
    size_t address;
    OK(icpatch_get_template(cache, ICPATCH_MAKE(icpatch_form, .kind = ICPATCH_CALL, .tail = true,
                                                .receiver = ICPATCH_RDI), &send));
    OK(icpatch_template_bytes(send, 0, &padding, &site));
    const icpatch_site *sites = ICPATCH_MAKE(icpatch_site, .code_template = send, .name = SIZE);
    OK(icpatch_install(cache, ICPATCH_MAKE(icpatch_code, .bytes = site.start, .length = site.length,
                                           .sites = sites, .site_count = 1), &address, site_id));
    return (Method)address;
}

int main(void) {
    Vm vm = {unbox, 7, 0, 0};
    icpatch_cache *cache;
    const icpatch_log *log =
        ICPATCH_MAKE(icpatch_log, .format = ICPATCH_JSON_LINES, .write = on_log, .context = &vm);
    OK(icpatch_new(&HOST, &vm, ICPATCH_MAKE(icpatch_options, .warm_up = ICPATCH_NONE, .logs = log,
                                            .log_count = 1), &cache));
    OK(icpatch_log_script(cache, "box.lua", "return box:size()"));
    OK(icpatch_check_symbols(cache));

    icpatch_cell cells[4];
    memset(cells, 0, sizeof cells);
    uint64_t site;
    Method size = tail_call(cache, &site);
    Object box;
    uint64_t self = (uintptr_t)&box;
    for (uint64_t x = 0; x < 20; x++) {
        box = (Object){EMPTY, 0};
        OK(icpatch_store_new(&HOST, cache, &cells[0], self, X, x).status);
        NEED(icpatch_load(&HOST, cache, &cells[1], self, X).value == x);
        icpatch_answer send = icpatch_call(&HOST, cache, &cells[2], self, SIZE);
        NEED(send.action == ICPATCH_TARGET && send.tag == 9 && ((Method)send.value)(self) == x);
        NEED(icpatch_global(&HOST, cache, &cells[3], LIMIT).value == 7);
        NEED(size(self) == x && size(x << 1 | 1) == x);
    }
    NEED(vm.slow_calls == 6);
    icpatch_state state;
    OK(icpatch_feedback(cache, site, &state, NULL, NULL));
    NEED(state == ICPATCH_POLYMORPHIC);

    vm.of_objects = zero;
    OK(icpatch_retarget(cache, (size_t)unbox, (size_t)zero));
    NEED(size(self) == 0 && vm.slow_calls == 6);
    vm.limit = 8;
    OK(icpatch_invalidate(cache, LIMIT));
    NEED(icpatch_global(&HOST, cache, &cells[3], LIMIT).value == 8);
    int killed = 0;
    OK(icpatch_visit(cache, kill_constants, &killed));
    NEED(killed == 1);

    OK(icpatch_free_cells(cache, cells, 4));
    OK(icpatch_free_code(cache, (size_t)size));
    NEED(icpatch_clear_site(cache, site) == ICPATCH_GONE);
    OK(icpatch_flush(cache));
    NEED(vm.lines > 6);
    icpatch_free(cache);
    return 0;
}
