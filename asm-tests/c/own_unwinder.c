// An exception leaves a cell and `icpatch_miss`. `.ci/c` links this to the shared library, with
// `-static-libgcc`.

#include "vm.h"

#include "errors.h"

static icpatch_cell cell;
static icpatch_kind kind;
static Object object;

static void through_the_cell(void) {
    icpatch_run(vm.cache, &cell, kind, WORD(&object), NAME, 0);
}

static void through_a_miss(void) {
    icpatch_miss(vm.cache, site_of(&cell), WORD(&object), NAME, 0);
}

static void user_code(const icpatch_registers *registers) {
    if (!registers) raise_error();
}

static void errors_leave_every_state(void) {
    for (kind = ICPATCH_LOAD; kind <= ICPATCH_CALL; kind++) {
        start(ICPATCH_MAKE(icpatch_options, .strategy = ICPATCH_DATA));
        vm.user_code = user_code;
        // The last two maps cannot be cached, and neither can a call.
        for (int map = 1; map <= 8; map++)
            vm.cases[map] = CASE(.action = kind == ICPATCH_CALL ? ICPATCH_UNCACHED : ICPATCH_ACCESSOR);
        // `icpatch_miss` takes a cell's site once that has run twice.
        CHECK(raises(through_the_cell));
        for (uint32_t run = 0; run < 300; run++) {
            object.map = 1 + run / 3 % 10;
            CHECK(raises(through_the_cell) && raises(through_a_miss));
        }
    }
}

int main(void) {
    in_both_modes(errors_leave_every_state);
    stop();
}
