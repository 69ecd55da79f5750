// Throws a C++ exception out of the callback that its argument names. It is not to be caught.

#include "assembler.h"
#include "errors.h"

static const char *thrower;

static void reach(const char *callback) {
    if (strcmp(callback, thrower) == 0) raise_error();
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

static void on_lookup(void *self, const icpatch_lookup *it) {
    reach("lookup");
    lookup(self, it);
}

static void on_barrier(void *self, uint64_t receiver, uint64_t value) {
    reach("write_barrier");
}

static void on_holds(void *self, uint64_t site, icpatch_reference what, uint64_t word) {
    reach("holds");
}

static const char *on_name(void *self, uint64_t name, size_t *length) {
    reach("name");
    return "x";
}

static void on_locate(void *self, const icpatch_cell *cell, icpatch_source *source) {
    reach("locate");
}

static int on_write(void *context, const char *text, size_t length) {
    reach("write");
    return 0;
}

static void on_visit(void *context, icpatch_held *held) {
    reach("visitor");
}

static void on_case(void *context, const icpatch_cached *cached) {
    reach("each");
}

static void on_listing(void *context, const char *text) {
    reach("take");
}

static int on_open(void *context, const uint8_t *start, size_t length, uint8_t **writable) {
    reach("open");
    return 0;
}

static void on_close(void *context, const uint8_t *start, size_t length) {
    reach("close");
}

static void on_perform(const icpatch_registers *registers) {
    reach("perform_without_unwind");
}

static void reach_every_callback(void) {
    static icpatch_cell cell;
    static Assembler a;
    Object object = {.map = 1};
    icpatch_state state;
    start(EAGER(.logs = ICPATCH_MAKE(icpatch_log, .write = on_write), .log_count = 1));
    vm.user_code = on_perform;
    OK(icpatch_store(&host, vm.cache, &cell, WORD(&object), NAME, 0).status);
    OK(icpatch_visit(vm.cache, on_visit, NULL));
    OK(icpatch_feedback(vm.cache, site_of(&cell), &state, on_case, NULL));
    Function function = wrap(&a, LOAD_FORM());
    OK(icpatch_listing(vm.cache, (size_t)function, on_listing, NULL));
    EQ(function(0, 0, 0), PERFORMED);
    icpatch_code code = code_of(&a, ICPATCH_FRAME_POINTER);
    code.length = sizeof a.bytes;
    OK(icpatch_attach(vm.cache, &code,
                      ICPATCH_MAKE(icpatch_writer, .open = on_open, .close = on_close), NULL));
    stop();
}

int main(int count, char **arguments) {
    EQ(count, 2);
    thrower = arguments[1];
    host.lookup = on_lookup;
    host.write_barrier = on_barrier;
    host.holds = on_holds;
    host.name = on_name;
    host.locate = on_locate;
    CHECK(!raises(reach_every_callback));
}
