// A struct may come from an older header, which is shorter, or from a newer one, which is longer.

#include "assembler.h"

static icpatch_cell cell;
static Assembler a;

static icpatch_status use_host(const void *it) {
    icpatch_cache *cache;
    icpatch_status status = icpatch_new(it, &vm, NULL, &cache);
    icpatch_free(cache);
    return status;
}

static icpatch_status use_layout(const void *it) {
    return use_host(ICPATCH_MAKE(icpatch_host, .layout = it, .lookup = lookup, .perform = perform));
}

static icpatch_status use_storage(const void *it) {
    return use_layout(ICPATCH_MAKE(icpatch_layout, .map_bytes = 8, .out_of_line = it));
}

static icpatch_status use_immediates(const void *it) {
    return use_layout(
        ICPATCH_MAKE(icpatch_layout, .map_bytes = 8, .immediates = it, .immediate_count = 1));
}

static icpatch_status use_options(const void *it) {
    icpatch_cache *cache;
    icpatch_status status = icpatch_new(&host, &vm, it, &cache);
    icpatch_free(cache);
    return status;
}

static icpatch_status use_log(const void *it) {
    return use_options(EAGER(.logs = it, .log_count = 1));
}

static icpatch_status use_case(const void *it) {
    icpatch_ticket ticket = now();
    icpatch_status status = icpatch_offer(vm.cache, &ticket, site_of(&cell), 9, 0, it);
    EQ(load(&cell, 9, NAME), status ? PERFORMED : 12);
    OK(icpatch_clear_site(vm.cache, site_of(&cell)));
    return status;
}

static icpatch_status use_form(const void *it) {
    const icpatch_template *made;
    icpatch_status status = icpatch_get_template(vm.cache, it, &made);
    CHECK(status || made == template_of(LOAD_FORM()));
    return status;
}

static icpatch_status use_code(const void *it) {
    size_t address;
    icpatch_status status = icpatch_install(vm.cache, it, &address, NULL);
    CHECK(status || ((Function)address)(0, 0, 0) == PERFORMED);
    return status;
}

#define CODE(...)                                                                                  \
    ICPATCH_MAKE(icpatch_code, .bytes = a.bytes, .length = a.length, .site_count = 1, __VA_ARGS__)

static icpatch_status use_site(const void *it) {
    return use_code(CODE(.sites = it));
}

static icpatch_status use_source(const void *it) {
    return use_code(CODE(.sites = a.sites, .source = it));
}

static int open_code(void *context, const uint8_t *start, size_t length, uint8_t **writable) {
    return context || !length || *writable != start;
}

static icpatch_status use_writer(const void *it) {
    static Assembler copy;
    copy = a;
    copy.length = sizeof copy.bytes;
    icpatch_code code = code_of(&copy, ICPATCH_FRAME_UNKNOWN);
    icpatch_status status = icpatch_attach(vm.cache, &code, it, NULL);
    return status ? status : icpatch_free_code(vm.cache, (size_t)copy.bytes);
}

// A copy of exactly `size` bytes, so that reading past it is caught.
static size_t *resized(const void *given, size_t size) {
    size_t *copy = calloc(1, size), old = *(const size_t *)given;
    memcpy(copy, given, old < size ? old : size);
    *copy = size;
    return copy;
}

static void each_struct_shrinks_and_grows(void) {
#define STRUCT(type, use, given, first_unused)                                                     \
    { #type, use, given, offsetof(icpatch_##type, first_unused) }
    const struct {
        const char *name;
        icpatch_status (*use)(const void *);
        const void *given;
        size_t shorter;
    } TABLE[] = {
        STRUCT(host, use_host, &host, call),
        STRUCT(layout, use_layout, &LAYOUT, no_map),
        STRUCT(storage, use_storage, &SPILT, hole),
        STRUCT(immediate, use_immediates, &INTEGERS, first),
        STRUCT(options, use_options, EAGER(), code_limit),
        STRUCT(log, use_log, ICPATCH_MAKE(icpatch_log, .path = "log"), write),
        STRUCT(case, use_case, &vm.cases[2], word),
        STRUCT(form, use_form, LOAD_FORM(), write_barrier),
        STRUCT(code, use_code, CODE(.sites = a.sites), source),
        STRUCT(site, use_site, a.sites, name),
        STRUCT(source, use_source, ICPATCH_MAKE(icpatch_source, .function = "f"), file),
        STRUCT(writer, use_writer, ICPATCH_MAKE(icpatch_writer, .open = open_code), close),
    };
    for (size_t i = 0; i < COUNT(TABLE); i++) {
        ROW("icpatch_%s", TABLE[i].name);
        size_t size = *(const size_t *)TABLE[i].given;
        size_t *older = resized(TABLE[i].given, TABLE[i].shorter),
               *newer = resized(TABLE[i].given, size + 16);
        OK(TABLE[i].use(older));
        OK(TABLE[i].use(newer));
        for (size_t at = size; at < size + 16; at += 15) {
            ((char *)newer)[at] = 1;
            BAD("later icpatch", TABLE[i].use(newer));
            ((char *)newer)[at] = 0;
        }
        const size_t WRONG[] = {0, 4, sizeof(void *), size + 1, 1 << 20, SIZE_MAX};
        for (size_t wrong = 0; wrong < COUNT(WRONG); wrong++) {
            *older = WRONG[wrong];
            BAD("`size`", TABLE[i].use(older));
        }
        free(older);
        free(newer);
    }
}

static void the_items_of_an_array_are_as_far_apart_as_their_size(void) {
    struct {
        icpatch_immediate known;
        uint64_t later;
    } sets[2] = {{{.size = sizeof *sets, .map = 1, .first = 1, .last = 1}, 0},
                 {{.size = sizeof *sets, .map = 2, .first = 3, .last = 3}, 0}};
    icpatch_layout layout = LAYOUT;
    layout.immediates = &sets[0].known;
    layout.immediate_count = 2;
    host.layout = &layout;
    start(NULL);
    vm.cases[2] = CASE(.action = ICPATCH_CONSTANT, .word = 7);
    EQ(value_of(icpatch_run(vm.cache, &(icpatch_cell){0}, ICPATCH_LOAD, 3, NAME, 0)), 7);
    sets[1].known.size = sizeof sets[1].known;
    BAD("differ", use_layout(&layout));
    host.layout = &LAYOUT;
}

int main(void) {
    the_items_of_an_array_are_as_far_apart_as_their_size();
    start(NULL);
    EQ(load(&cell, 1, NAME), 11);
    wrap(&a, LOAD_FORM());
    each_struct_shrinks_and_grows();
    stop();
}
