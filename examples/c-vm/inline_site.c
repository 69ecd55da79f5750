// Emits a function with one inline site, and shows its code before and after it is patched.

#include <icpatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// An object's map is simply the index of its field `x`.
typedef struct {
    uint32_t map;
    uint64_t fields[3];
} Object;

static void check(icpatch_status status) {
    if (status == ICPATCH_OK) return;
    fprintf(stderr, "icpatch: %s\n", icpatch_error());
    exit(1);
}

static void lookup(void *vm, const icpatch_lookup *lookup) {
    int64_t offset = offsetof(Object, fields) + lookup->map * sizeof(uint64_t);
    check(
        icpatch_found(lookup, ICPATCH_MAKE(icpatch_case, .action = ICPATCH_FIELD, .slot = offset)));
}

static uint64_t perform(void *vm, const icpatch_access *access) {
    const Object *object = (const Object *)access->receiver;
    return object->fields[object->map];
}

static const char *name_of(void *vm, uint64_t name, size_t *length) {
    return "x";
}

static void show(void *title, const char *listing) {
    printf("%s\n%s\n", (const char *)title, listing);
}

int main(void) {
    const icpatch_host *host =
        ICPATCH_MAKE(icpatch_host, .lookup = lookup, .perform = perform, .name = name_of,
                     .layout = ICPATCH_MAKE(icpatch_layout, .map_bytes = 4, .no_map = UINT32_MAX));
    const icpatch_log *trace = ICPATCH_MAKE(icpatch_log, .format = ICPATCH_TEXT);
    icpatch_cache *cache;
    check(icpatch_new(host, NULL, ICPATCH_MAKE(icpatch_options, .logs = trace, .log_count = 1),
                      &cache));

    const icpatch_form *form = ICPATCH_MAKE(icpatch_form, .kind = ICPATCH_LOAD,
                                            .receiver = ICPATCH_RDI, .result = ICPATCH_RAX);
    const icpatch_template *load;
    icpatch_bytes padding, site;
    check(icpatch_get_template(cache, form, &load));
    check(icpatch_template_bytes(load, 0, &padding, &site));

    // The VM's own assembler: <site>; add rax, rax; ret. At offset 0 there is no padding.
    uint8_t bytes[64], rest[] = {0x48, 0x01, 0xc0, 0xc3};
    memcpy(bytes, site.start, site.length);
    memcpy(bytes + site.length, rest, sizeof rest);
    const icpatch_code *code = ICPATCH_MAKE(
        icpatch_code, .bytes = bytes, .length = site.length + sizeof rest, .site_count = 1,
        .sites = ICPATCH_MAKE(icpatch_site, .code_template = load, .offset = 0));
    size_t address;
    check(icpatch_install(cache, code, &address, NULL));
    uint64_t (*twice_x)(const Object *) = (uint64_t(*)(const Object *))address;

    check(icpatch_listing(cache, address, show, "before:"));
    for (uint64_t x = 10; x <= 30; x += 10) // warms up, patches, hits
        printf("twice_x = %d\n", (int)twice_x(&(Object){1, {0, x, 0}}));
    check(icpatch_listing(cache, address, show, "\nafter:"));
    icpatch_free(cache);
    return 0;
}
