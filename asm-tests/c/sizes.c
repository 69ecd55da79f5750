// A struct's `size` is a check that the header and the library match.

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

// A copy that says `size`, and has no more bytes than that, so that reading past it is caught.
static size_t *resized(const void *given, size_t size) {
    size_t old = *(const size_t *)given;
    size_t bytes = size < sizeof size ? sizeof size : size < old ? size : old;
    size_t *copy = memcpy(malloc(bytes), given, bytes);
    *copy = size;
    return copy;
}

static void each_struct_needs_its_own_size(void) {
#define STRUCT(type, use, given) {#type, use, given}
    const struct {
        const char *name;
        icpatch_status (*use)(const void *);
        const void *given;
    } TABLE[] = {
        STRUCT(host, use_host, &host),
        STRUCT(layout, use_layout, &LAYOUT),
        STRUCT(storage, use_storage, &SPILT),
        STRUCT(immediate, use_immediates, &INTEGERS),
        STRUCT(options, use_options, EAGER()),
        STRUCT(log, use_log, ICPATCH_MAKE(icpatch_log, .path = "log")),
        STRUCT(case, use_case, &vm.cases[2]),
        STRUCT(form, use_form, LOAD_FORM()),
        STRUCT(code, use_code, CODE(.sites = a.sites)),
        STRUCT(site, use_site, a.sites),
        STRUCT(source, use_source, ICPATCH_MAKE(icpatch_source, .function = "f")),
        STRUCT(writer, use_writer, ICPATCH_MAKE(icpatch_writer, .open = open_code)),
    };
    for (size_t i = 0; i < COUNT(TABLE); i++) {
        ROW("icpatch_%s", TABLE[i].name);
        size_t size = *(const size_t *)TABLE[i].given;
        OK(TABLE[i].use(TABLE[i].given));
        const size_t WRONG[] = {0, sizeof(void *), size - 8, size + 1, size + 8, SIZE_MAX};
        for (size_t wrong = 0; wrong < COUNT(WRONG); wrong++) {
            size_t *copy = resized(TABLE[i].given, WRONG[wrong]);
            BAD("set it to the struct's size, or compile against the header", TABLE[i].use(copy));
            free(copy);
        }
    }
}

static void every_item_of_an_array_is_checked(void) {
    icpatch_immediate sets[2] = {{.size = sizeof *sets, .map = 1, .first = 1, .last = 1},
                                 {.size = sizeof *sets, .map = 2, .first = 3, .last = 3}};
    icpatch_layout layout = LAYOUT;
    layout.immediates = sets;
    layout.immediate_count = 2;
    OK(use_layout(&layout));
    sets[1].size = 0;
    BAD("the `size` of `immediates` is 0", use_layout(&layout));
}

int main(void) {
    every_item_of_an_array_is_checked();
    start(NULL);
    EQ(load(&cell, 1, NAME), 11);
    wrap(&a, LOAD_FORM());
    each_struct_needs_its_own_size();
    stop();
}
