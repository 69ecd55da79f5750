// The VM's own assembler, which knows only bytes.

#ifndef ASSEMBLER_H
#define ASSEMBLER_H

#include "vm.h"

typedef uint64_t (*Function)(uint64_t, uint64_t, uint64_t);

typedef struct {
    uint8_t bytes[2048];
    size_t length, site_count;
    icpatch_site sites[4];
    uint64_t ids[4];
    // Where the latest site ends.
    size_t after_site;
} Assembler;

#define FORM(...) ICPATCH_MAKE(icpatch_form, __VA_ARGS__)
#define LOAD_FORM(...)                                                                             \
    FORM(.kind = ICPATCH_LOAD, .receiver = ICPATCH_RDI, .result = ICPATCH_RAX, __VA_ARGS__)

#define EMIT(a, text) emit(a, text, sizeof text - 1)
#define ENTER "\x55\x48\x89\xe5" // push rbp; mov rbp, rsp
#define LEAVE "\x5d\xc3"         // pop rbp; ret
#define RET "\xc3"

static inline void emit(Assembler *a, const void *bytes, size_t length) {
    CHECK(a->length + length <= sizeof a->bytes);
    if (length) memcpy(a->bytes + a->length, bytes, length);
    a->length += length;
}

static inline void emit_jump(Assembler *a, size_t target) {
    EMIT(a, "\x49\xbb"); // mov r11, target
    emit(a, &target, 8);
    EMIT(a, "\x41\xff\xe3"); // jmp r11
}

static inline const icpatch_template *template_of(const icpatch_form *form) {
    const icpatch_template *made;
    OK(icpatch_get_template(vm.cache, form, &made));
    return made;
}

static inline icpatch_site *emit_site(Assembler *a, const icpatch_form *form, uint64_t name) {
    icpatch_site site = {.size = sizeof site, .code_template = template_of(form), .name = name};
    icpatch_bytes padding, bytes;
    OK(icpatch_template_bytes(site.code_template, a->length, &padding, &bytes));
    CHECK(host.shared || padding.length == 0);
    emit(a, padding.start, padding.length);
    site.offset = a->length;
    emit(a, bytes.start, bytes.length);
    a->after_site = a->length;
    a->sites[a->site_count] = site;
    return &a->sites[a->site_count++];
}

static inline icpatch_code code_of(const Assembler *a, icpatch_frame frame) {
    return *ICPATCH_MAKE(icpatch_code, .bytes = a->bytes, .length = a->length, .sites = a->sites,
                         .site_count = a->site_count, .frame = frame);
}

static inline Function install(Assembler *a, icpatch_frame frame) {
    icpatch_code code = code_of(a, frame);
    size_t address;
    OK(icpatch_install(vm.cache, &code, &address, a->ids));
    EQ(address % 16, 0);
    return (Function)address;
}

// Installs a function that has a frame, and one site.
static inline Function wrap(Assembler *a, const icpatch_form *form) {
    memset(a, 0, sizeof *a);
    EMIT(a, ENTER);
    emit_site(a, form, NAME);
    EMIT(a, LEAVE);
    return install(a, ICPATCH_FRAME_POINTER);
}

static inline Function callable(icpatch_kind kind, uint64_t *site) {
    size_t address;
    OK(icpatch_callable(vm.cache, kind, NAME, NULL, &address, site));
    return (Function)address;
}

#endif
