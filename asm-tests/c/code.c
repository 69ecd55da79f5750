// Functions are installed, attached, listed and freed.

#define _GNU_SOURCE
#include "assembler.h"
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096 };

// The VM's own executable page, which has a second view if the cache is shared.
static struct Memory {
    uint8_t *code, *view;
    int opened, closed, refusal;
    bool has_no_view;
} memory;

static int open_code(void *context, const uint8_t *start, size_t length, uint8_t **writable) {
    CHECK(context == &memory && *writable == start);
    CHECK(memory.code <= start && start + length <= memory.code + PAGE);
    if (memory.refusal) return memory.refusal;
    if (memory.has_no_view) return *writable = NULL, 0;
    memory.opened++;
    if (!host.shared) return mprotect(memory.code, PAGE, PROT_READ | PROT_WRITE) ? errno : 0;
    *writable = memory.view + (start - memory.code);
    return 0;
}

static void close_code(void *context, const uint8_t *start, size_t length) {
    CHECK(context == &memory && memory.code <= start && start + length <= memory.code + PAGE);
    memory.closed++;
    EQ(mprotect(memory.code, PAGE, PROT_READ | PROT_EXEC), 0);
}

// function (o) { return o.x.y }
static void assemble(Assembler *a) {
    memset(a, 0, sizeof *a);
    EMIT(a, "\x48\x89\xf8"); // mov rax, rdi
    for (uint64_t i = 0; i < 2; i++)
        emit_site(a, FORM(.kind = ICPATCH_LOAD, .receiver = ICPATCH_RAX, .result = ICPATCH_RAX),
                  NAME + i);
    EMIT(a, RET);
}

static uint64_t run(Function function) {
    Object inner = {.map = 2, .fields = {10, 11, 12}},
           outer = {.map = 1, .fields = {0, WORD(&inner)}};
    return function(WORD(&outer), 0, 0);
}

static void code_is_attached_where_the_vm_keeps_it(void) {
    Assembler a;
    size_t tail;
    start(NULL);
    assemble(&a);
    int file = memfd_create("code", 0);
    EQ(ftruncate(file, PAGE), 0);
    memory = (struct Memory){.code = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0),
                             .view = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)};
    memcpy(memory.view, a.bytes, a.length);
    icpatch_code code = code_of(&a, ICPATCH_FRAME_LEAF);
    code.bytes = NULL;
    OK(icpatch_tail_size(&code, &tail));
    code.bytes = memory.code;
    const icpatch_writer *writer =
        ICPATCH_MAKE(icpatch_writer, .open = open_code, .context = &memory,
                     .close = host.shared ? NULL : close_code);
    BAD("", icpatch_attach(vm.cache, &code, writer, a.ids));
    code.length += tail;
    memory.refusal = EACCES;
    FAILS(ICPATCH_REFUSED, strerror(EACCES), icpatch_attach(vm.cache, &code, writer, a.ids));
    memory.refusal = 0;
    memory.has_no_view = true;
    FAILS(ICPATCH_REFUSED, strerror(EFAULT), icpatch_attach(vm.cache, &code, writer, a.ids));
    EQ(memory.closed, !host.shared);
    memory.has_no_view = false, memory.closed = 0;
    OK(icpatch_attach(vm.cache, &code, writer, a.ids));
    BAD("", icpatch_attach(vm.cache, &code, writer, NULL));

    Function function = (Function)(size_t)memory.code;
    for (int i = 0; i < 3; i++) EQ(run(function), 12);
    CHECK(seen.lookups == 2 && learnt(a.ids[1]).cached[0].is_inline);
    EQ(learnt(a.ids[1]).cached[0].name, NAME + 1);
    CHECK(memory.opened >= 3 && memory.closed == (host.shared ? 0 : memory.opened));

    vm.cases[2].slot = FIELD(0);
    memory.refusal = EACCES;
    FAILS(ICPATCH_STILL_CACHED, "", icpatch_invalidate_map(vm.cache, 2));
    memory.refusal = 0;
    OK(icpatch_invalidate_map(vm.cache, 2));
    EQ(run(function), 10);

    OK(icpatch_free_code(vm.cache, (size_t)function));
    CHECK(!munmap(memory.code, PAGE) && !munmap(memory.view, PAGE) && !close(file));
    OK(icpatch_invalidate_all(vm.cache));
}

static void find_load(void *found, const char *listing) {
    *(bool *)found = strstr(listing, "mov rax, [rax+0x18]");
}

static void installed_code_is_listed_and_freed(void) {
    Assembler a;
    bool found = true;
    start(NULL);
    assemble(&a);
    Function function = install(&a, ICPATCH_FRAME_UNKNOWN);
    size_t address = (size_t)function;
    for (int runs = 0; runs < 2; runs++) {
        OK(icpatch_listing(vm.cache, address, find_load, &found));
        EQ(found, runs);
        EQ(run(function), 12);
    }

    icpatch_cell caller = {0};
    vm.cases[3] = CASE(.action = ICPATCH_TARGET, .word = address);
    EQ(value_of(icpatch_word_call(&host, vm.cache, &caller, 3, NAME)), address);
    FAILS(ICPATCH_GONE, "", icpatch_free_code(vm.cache, address + 1));
    OK(icpatch_free_code(vm.cache, address));
    EQ(learnt(site_of(&caller)).count, 0);
    FAILS(ICPATCH_GONE, "", icpatch_free_code(vm.cache, address));
    FAILS(ICPATCH_GONE, "", icpatch_listing(vm.cache, address, find_load, &found));
    // A shared cache serves a freed site until every thread has left it.
    pass_grace_period();
    FAILS(ICPATCH_GONE, "", icpatch_miss(vm.cache, a.ids[0], 0, 0, 0).status);
}

static void code_may_have_no_room(void) {
    size_t address;
    icpatch_status status;
    int made = 0;
    start(EAGER(.code_limit = 1 << 16));
    while (!(status = icpatch_callable(vm.cache, ICPATCH_LOAD, NAME, NULL, &address, NULL)))
        CHECK(++made < 1 << 12);
    CHECK(made && status == ICPATCH_REFUSED && address == 0);
    start(EAGER(.strategy = ICPATCH_DATA));
    FAILS(ICPATCH_UNAVAILABLE, "",
          icpatch_callable(vm.cache, ICPATCH_LOAD, NAME, NULL, &address, NULL));
}

static void what_cannot_be_cached_goes_to_a_fallback(void) {
    Assembler a = {.length = 0};
    Object dictionary = {.map = 9};
    size_t address;
    start(NULL);
    icpatch_site *site = emit_site(&a, LOAD_FORM(.clobbers = 1 << ICPATCH_RCX), NAME);
    EMIT(&a, RET);
    site->fallback = a.length;
    EMIT(&a, "\xb8\x07\x00\x00\x00" RET); // mov eax, 7
    icpatch_code code = code_of(&a, ICPATCH_FRAME_LEAF);
    site->slow_path = site->fallback;
    BAD("`fallback`", icpatch_install(vm.cache, &code, &address, NULL));
    site->slow_path = 0;
    if (host.shared) {
        BAD("`fallback`", icpatch_install(vm.cache, &code, &address, NULL));
        return;
    }
    Function function = install(&a, ICPATCH_FRAME_LEAF);
    unsigned fell_back = 0;
    for (int i = 0; i < 1000; i++) fell_back += function(WORD(&dictionary), 0, 0) == 7;
    CHECK(fell_back > 980 && fell_back + seen.performs == 1000);
}

static void find_unsaved(const icpatch_registers *registers) {
    uint64_t *slot;
    OK(icpatch_saved_register(registers, ICPATCH_RDX, &slot));
    BAD("not saved", icpatch_saved_register(registers, ICPATCH_RCX, &slot));
}

static void a_form_gives_up_registers(void) {
    Assembler a;
    Object dictionary = {.map = 9};
    const icpatch_template *made;
    start(NULL);
    vm.user_code = find_unsaved;
    EQ(wrap(&a, LOAD_FORM(.clobbers = 1 << ICPATCH_RCX))(WORD(&dictionary), 0, 0), PERFORMED);
    const uint32_t bad[] = {1, 1 << ICPATCH_RSP, 1 << 17, 1u << 31};
    for (size_t i = 0; i < COUNT(bad); i++)
        BAD("registers", icpatch_get_template(vm.cache, LOAD_FORM(.clobbers = bad[i]), &made));
}

static void find_old_guard(void *found, const char *listing) {
    *(bool *)found = strstr(listing, "cmp dword ptr [rdi]");
}

static void sites_share_a_routine_once_stubs_run_out(void) {
    for (int has_stub = 0; has_stub < 2; has_stub++) {
        Assembler a;
        bool found;
        start(EAGER(.own_stubs = has_stub ? 1 : ICPATCH_NONE));
        Function function = wrap(&a, LOAD_FORM());
        for (uint32_t i = 0; i < 6; i++) {
            Object object = {.map = 1 + i % 2, .fields = {10, 11, 12}};
            EQ(function(WORD(&object), 0, 0), 10 + object.map);
        }
        OK(icpatch_listing(vm.cache, (size_t)function, find_old_guard, &found));
        CHECK(seen.lookups == 2 && found == has_stub);
    }
}

static void a_shared_cache_adds_properties_if_they_do_not_race(void) {
    for (int promises = 0; promises < 2; promises++) {
        start(EAGER(.one_adder_at_a_time = promises));
        vm.cases[1] = CASE(.action = ICPATCH_TRANSITION, .slot = FIELD(0), .word = 2);
        Function store = callable(ICPATCH_STORE, NULL);
        for (int i = 0; i < 3; i++) {
            Object object = {.map = 1};
            store(WORD(&object), 5, 0);
            EQ(object.map, promises || !host.shared ? 2 : 1);
        }
    }
}

int main(void) {
    in_both_modes(what_cannot_be_cached_goes_to_a_fallback);
    in_both_modes(a_form_gives_up_registers);
    in_both_modes(a_shared_cache_adds_properties_if_they_do_not_race);
    sites_share_a_routine_once_stubs_run_out();
    in_both_modes(code_is_attached_where_the_vm_keeps_it);
    in_both_modes(installed_code_is_listed_and_freed);
    code_may_have_no_room();
    stop();
}
