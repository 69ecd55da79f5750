// Every function refuses a pointer that is null or misaligned, and names it.

#include "assembler.h"

// `call` is made with `X` null, and then misaligned.
#define EACH(name, call)                                                                           \
    for (uintptr_t bad = 0; bad < 2; bad++) {                                                      \
        void *X = (void *)(bad * (WORD(&spare) + 1));                                              \
        BAD("`" name "`", call);                                                                   \
    }
// Null is allowed, and a misaligned `X` is not.
#define ODD(name, call)                                                                            \
    do {                                                                                           \
        void *X = (void *)(WORD(&spare) + 1);                                                      \
        BAD("`" name "` is not aligned", call);                                                    \
    } while (0)

static uint64_t spare[64], word;
static size_t size;
static icpatch_cell cell;
static icpatch_cache *made;

static void visitor(void *context, icpatch_held *held) {
    CHECK(context && held);
}

static void take(void *context, const char *text) {
    CHECK(context && text);
}

static int refuse(void *context, const uint8_t *start, size_t length, uint8_t **writable) {
    return !context && start && length && writable;
}

static icpatch_status with_host(icpatch_host given) {
    given.size = sizeof given;
    return icpatch_new(&given, &vm, NULL, &made);
}

#define HOST(...) with_host((icpatch_host){__VA_ARGS__})
#define LAYOUT_OF(...)                                                                             \
    HOST(.lookup = lookup, .perform = perform,                                                     \
         .layout = ICPATCH_MAKE(icpatch_layout, .map_bytes = 8, __VA_ARGS__))

static void of_a_new_cache(void) {
    EACH("host", icpatch_new(X, &vm, NULL, &made));
    EACH("cache", icpatch_new(&host, &vm, NULL, X));
    ODD("options", icpatch_new(&host, &vm, X, &made));
    EACH("logs", icpatch_new(&host, &vm, EAGER(.logs = X, .log_count = 1), &made));
    EACH("layout", HOST(.layout = X, .lookup = lookup, .perform = perform));
    BAD("`lookup`", HOST(.layout = &LAYOUT, .perform = perform));
    BAD("`perform`", HOST(.layout = &LAYOUT, .lookup = lookup));
    ODD("out_of_line", LAYOUT_OF(.out_of_line = X));
    ODD("elements", LAYOUT_OF(.elements = X));
    EACH("immediates", LAYOUT_OF(.immediates = X, .immediate_count = 1));
}

static void lookup_badly(void *self, const icpatch_lookup *it) {
    lookup(self, it);
    EACH("lookup", icpatch_found(X, &vm.cases[1]));
    EACH("case", icpatch_found(it, X));
    EACH("lookup", icpatch_lookup_site(X, &word));
    EACH("site", icpatch_lookup_site(it, X));
    EACH("validity", icpatch_found(it, &CASE(.validity = X, .validity_count = 1)));
}

static uint64_t perform_badly(void *self, const icpatch_access *it) {
    EACH("access", icpatch_access_site(X, &word));
    EACH("site", icpatch_access_site(it, X));
    return perform(self, it);
}

static void of_cells(icpatch_cache *cache) {
    icpatch_strategy strategy;
    icpatch_state state;
    icpatch_ticket ticket = now();
    const char *text;
    // A case that is refused takes the place of one that was not.
    EQ(load(&cell, 1, NAME), PERFORMED);
    EQ(seen.lookups, 1);
    uint64_t site = site_of(&cell);
    EACH("cache", icpatch_get_strategy(X, &strategy, &text));
    EACH("strategy", icpatch_get_strategy(cache, X, &text));
    EACH("fallbacks", icpatch_get_strategy(cache, &strategy, X));
    EACH("cache", icpatch_flush(X));
    EACH("cache", icpatch_check_symbols(X));
    EACH("cache", icpatch_log_script(X, "a.js", ""));
    EACH("cache", icpatch_run(X, &cell, ICPATCH_LOAD, 0, NAME, 0).status);
    EACH("cell", icpatch_run(cache, X, ICPATCH_LOAD, 0, NAME, 0).status);
    icpatch_missed missed = {.wants_case = false};
    EACH("cache", icpatch_try_run(X, &cell, ICPATCH_LOAD, 0, NAME, 0, &missed).status);
    EACH("cell", icpatch_try_run(cache, X, ICPATCH_LOAD, 0, NAME, 0, &missed).status);
    EACH("missed", icpatch_try_run(cache, &cell, ICPATCH_LOAD, 0, NAME, 0, X).status);
    EACH("cache", icpatch_offer_missed(X, &missed, &vm.cases[1]));
    EACH("missed", icpatch_offer_missed(cache, X, &vm.cases[1]));
    EACH("case", icpatch_offer_missed(cache, &missed, X));
    EACH("cache", icpatch_site_of(X, &cell, &word));
    EACH("cell", icpatch_site_of(cache, X, &word));
    EACH("site", icpatch_site_of(cache, &cell, X));
    EACH("cache", icpatch_free_cells(X, &cell, 1));
    EACH("cells", icpatch_free_cells(cache, X, 1));
    EACH("cache", icpatch_cells_moved(X, &cell, 1));
    EACH("cells", icpatch_cells_moved(cache, X, 1));
    OK(icpatch_free_cells(cache, NULL, 0));
    OK(icpatch_cells_moved(cache, NULL, 0));
    EACH("cache", icpatch_visit(X, visitor, NULL));
    EACH("cache", icpatch_visit_young(X, visitor, NULL));
    BAD("`visitor`", icpatch_visit(cache, NULL, NULL));
    BAD("`visitor`", icpatch_visit_young(cache, NULL, NULL));
    EACH("cache", icpatch_feedback(X, site, &state, NULL, NULL));
    EACH("state", icpatch_feedback(cache, site, X, NULL, NULL));
    EACH("cache", icpatch_invalidate(X, 1));
    EACH("cache", icpatch_invalidate_map(X, 1));
    EACH("cache", icpatch_invalidate_all(X));
    EACH("cache", icpatch_retarget(X, 1, 2));
    EACH("cache", icpatch_clear_site(X, site));
    EACH("cache", icpatch_disable_site(X, site));
    EACH("cache", icpatch_miss(X, site, 0, 0, 0).status);
    EACH("cache", icpatch_take_ticket(X, &ticket));
    EACH("ticket", icpatch_take_ticket(cache, X));
    ticket = now();
    EACH("cache", icpatch_offer(X, &ticket, site, 1, 0, &vm.cases[1]));
    EACH("ticket", icpatch_offer(cache, X, site, 1, 0, &vm.cases[1]));
    EACH("case", icpatch_offer(cache, &ticket, site, 1, 0, X));
}

static void of_threads(icpatch_cache *cache) {
    icpatch_thread *thread;
    EACH("cache", icpatch_register_thread(X, &thread));
    EACH("thread", icpatch_register_thread(cache, X));
    EACH("thread", icpatch_safepoint(X));
    EACH("thread", icpatch_step_out(X));
    EACH("thread", icpatch_step_in(X));
    size_t waiting;
    EACH("cache", icpatch_reclaim(X, &waiting));
    EACH("waiting", icpatch_reclaim(cache, X));
}

static void of_registers(const icpatch_registers *registers) {
    uint64_t *slot;
    EACH("registers", icpatch_saved_register(X, ICPATCH_RAX, &slot));
    EACH("slot", icpatch_saved_register(registers, ICPATCH_RAX, X));
    EACH("registers", icpatch_saved_frame(X, &size, &size));
    EACH("stack_pointer", icpatch_saved_frame(registers, X, &size));
    EACH("resume_address", icpatch_saved_frame(registers, &size, X));
}

static void of_machine_code(icpatch_cache *cache) {
    Assembler a;
    Function function = wrap(&a, LOAD_FORM());
    const icpatch_code code = code_of(&a, ICPATCH_FRAME_POINTER);
    const icpatch_writer *writer = ICPATCH_MAKE(icpatch_writer, .open = refuse);
    const icpatch_template *made;
    icpatch_bytes bytes;
    icpatch_ticket ticket = now();
    vm.user_code = of_registers;
    EQ(function(0, 0, 0), PERFORMED);
#define CODE(...) ICPATCH_MAKE(icpatch_code, .bytes = a.bytes, .length = a.length, __VA_ARGS__)
    EACH("cache", icpatch_install(X, &code, &size, NULL));
    EACH("code", icpatch_install(cache, X, &size, NULL));
    EACH("address", icpatch_install(cache, &code, X, NULL));
    ODD("site_ids", icpatch_install(cache, &code, &size, X));
    BAD("`bytes`", icpatch_install(cache, ICPATCH_MAKE(icpatch_code, .length = 1), &size, NULL));
    EACH("sites", icpatch_install(cache, CODE(.sites = X, .site_count = 1), &size, NULL));
    EACH("code_template",
         icpatch_install(
             cache, CODE(.sites = ICPATCH_MAKE(icpatch_site, .code_template = X), .site_count = 1),
             &size, NULL));
    ODD("source", icpatch_install(cache, CODE(.source = X), &size, NULL));
    EACH("code", icpatch_tail_size(X, &size));
    EACH("tail_size", icpatch_tail_size(&code, X));
    EACH("cache", icpatch_attach(X, &code, writer, NULL));
    EACH("code", icpatch_attach(cache, X, writer, NULL));
    EACH("writer", icpatch_attach(cache, &code, X, NULL));
    ODD("site_ids", icpatch_attach(cache, &code, writer, X));
    BAD("`open`", icpatch_attach(cache, &code, ICPATCH_MAKE(icpatch_writer, .open = NULL), NULL));
    EACH("cache", icpatch_callable(X, ICPATCH_LOAD, NAME, NULL, &size, NULL));
    ODD("source", icpatch_callable(cache, ICPATCH_LOAD, NAME, X, &size, NULL));
    EACH("address", icpatch_callable(cache, ICPATCH_LOAD, NAME, NULL, X, NULL));
    ODD("site_id", icpatch_callable(cache, ICPATCH_LOAD, NAME, NULL, &size, X));
    EACH("cache", icpatch_free_code(X, (size_t)function));
    EACH("cache", icpatch_listing(X, (size_t)function, take, NULL));
    BAD("`take`", icpatch_listing(cache, (size_t)function, NULL, NULL));
    EACH("cache", icpatch_site_returning_to(X, 1, &word, &size));
    EACH("site", icpatch_site_returning_to(cache, 1, X, &size));
    EACH("end", icpatch_site_returning_to(cache, 1, &word, X));
    EACH("cache", icpatch_return_addresses(X, a.ids[0], &size, &size));
    EACH("after_hit", icpatch_return_addresses(cache, a.ids[0], X, &size));
    EACH("after_miss", icpatch_return_addresses(cache, a.ids[0], &size, X));
    EACH("cache", icpatch_arm(X, &ticket, a.ids, 1, &word, 1));
    EACH("ticket", icpatch_arm(cache, X, a.ids, 1, &word, 1));
    EACH("points", icpatch_arm(cache, &ticket, X, 1, &word, 1));
    EACH("validity", icpatch_arm(cache, &ticket, a.ids, 1, X, 1));
    EACH("cache", icpatch_get_template(X, LOAD_FORM(), &made));
    EACH("form", icpatch_get_template(cache, X, &made));
    EACH("code_template", icpatch_get_template(cache, LOAD_FORM(), X));
    BAD("`write_barrier`",
        icpatch_get_template(cache, LOAD_FORM(.write_barrier_length = 1), &made));
    EACH("code_template", icpatch_template_bytes(X, 0, &bytes, &bytes));
    EACH("padding", icpatch_template_bytes(a.sites[0].code_template, 0, X, &bytes));
    EACH("site", icpatch_template_bytes(a.sites[0].code_template, 0, &bytes, X));
}

// `call` fails, and leaves `output` zero.
#define ZEROES(output, call)                                                                       \
    do {                                                                                           \
        static const char ZEROS[sizeof output];                                                    \
        memset(&output, 0xff, sizeof output);                                                      \
        CHECK(call != ICPATCH_OK);                                                                 \
        CHECK(memcmp(&output, ZEROS, sizeof output) == 0);                                         \
    } while (0)

static void outputs_are_zero_after_an_error(icpatch_cache *cache) {
    icpatch_strategy strategy;
    icpatch_state state;
    icpatch_ticket ticket;
    icpatch_thread *thread;
    icpatch_bytes bytes;
    const icpatch_template *code_template;
    const char *text;
    uint64_t *slot;
    ZEROES(made, icpatch_new(NULL, NULL, NULL, &made));
    ZEROES(strategy, icpatch_get_strategy(cache, &strategy, NULL));
    ZEROES(text, icpatch_get_strategy(cache, NULL, &text));
    ZEROES(word, icpatch_site_of(NULL, &cell, &word));
    ZEROES(state, icpatch_feedback(NULL, 0, &state, NULL, NULL));
    ZEROES(ticket, icpatch_take_ticket(NULL, &ticket));
    ZEROES(thread, icpatch_register_thread(NULL, &thread));
    ZEROES(size, icpatch_install(NULL, NULL, &size, NULL));
    ZEROES(size, icpatch_tail_size(NULL, &size));
    ZEROES(size, icpatch_callable(NULL, ICPATCH_LOAD, NAME, NULL, &size, NULL));
    ZEROES(word, icpatch_callable(cache, ICPATCH_LOAD, NAME, NULL, NULL, &word));
    ZEROES(size, icpatch_return_addresses(NULL, 0, &size, NULL));
    ZEROES(size, icpatch_return_addresses(cache, 0, NULL, &size));
    ZEROES(slot, icpatch_saved_register(NULL, ICPATCH_RAX, &slot));
    ZEROES(size, icpatch_saved_frame(NULL, NULL, &size));
    ZEROES(code_template, icpatch_get_template(NULL, NULL, &code_template));
    ZEROES(bytes, icpatch_template_bytes(NULL, 0, NULL, &bytes));
    icpatch_answer answer = icpatch_run(cache, NULL, ICPATCH_LOAD, 1, 2, 3);
    CHECK(answer.status && !answer.value && !answer.callee && !answer.action && !answer.tag);
}

int main(void) {
    EQ(*icpatch_error(), 0);
    icpatch_free(NULL);
    icpatch_unregister_thread(NULL);
    EQ(*icpatch_error(), 0);
    // These two give no status, and leave only a message.
    ODD("cache", (icpatch_free(X), ICPATCH_BAD_ARGUMENT));
    ODD("thread", (icpatch_unregister_thread(X), ICPATCH_BAD_ARGUMENT));
    of_a_new_cache();
    host.lookup = lookup_badly, host.perform = perform_badly;
    start(NULL);
    of_cells(vm.cache);
    of_threads(vm.cache);
    of_machine_code(vm.cache);
    outputs_are_zero_after_an_error(vm.cache);
    stop();
}
