// What a VM that does the natural thing gets: the right answer, or an error that says why not.

#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "assembler.h"

static void class_0_is_like_any_other(void) {
    icpatch_cell cells[2] = {{0}};
    Object object = {.map = 0, .fields = {10, 11}};
    start(NULL);
    vm.cases[0] = CASE(.action = ICPATCH_FIELD, .slot = FIELD(1));
    for (uint64_t value = 20; value < 24; value++) {
        OK(icpatch_store(&host, vm.cache, &cells[0], WORD(&object), NAME, value).status);
        EQ(value_of(icpatch_load(&host, vm.cache, &cells[1], WORD(&object), NAME)), value);
        CHECK(object.map == 0 && object.fields[1] == value);
    }
    CHECK(seen.lookups == 2 && learnt(site_of(&cells[1])).cached[0].is_inline);
}

static void a_count_that_is_left_out_is_refused(void) {
    icpatch_cache *cache;
    const icpatch_log *log = ICPATCH_MAKE(icpatch_log, .format = ICPATCH_TEXT);
    BAD("count is 0", icpatch_new(&host, &vm, EAGER(.logs = log), &cache));
}

static uint64_t load_statically(uint32_t map) {
    static icpatch_cell cell;
    return load(&cell, map, NAME);
}

static void static_cells_serve_one_cache_after_another(void) {
    // The cell is left with one case, with a row of its own, and with a row of the table.
    for (uint32_t round = 0; round < 6; round++) {
        start(NULL);
        const uint32_t maps = (uint32_t[]){1, 3, 8}[round / 2];
        for (uint32_t map = 1; map <= maps; map++) vm.cases[map].slot = FIELD((map + round) % 4);
        for (uint32_t run = 0; run < 3 * maps; run++) {
            EQ(load_statically(1 + run % maps), 10 + (1 + run % maps + round) % 4);
            pass_grace_period();
        }
    }
}

static void a_cell_of_another_cache_is_refused(void) {
    icpatch_cell cells[2] = {{0}};
    icpatch_cache *other;
    uint64_t object = WORD(&(Object){.map = 2});
    start(NULL);
    OK(icpatch_new(&host, &vm, NULL, &other));
    icpatch_thread *thread = NULL;
    if (host.shared) OK(icpatch_register_thread(other, &thread));
    EQ(load(&cells[0], 1, NAME), 11);
    OK(icpatch_load(&host, other, &cells[1], object, NAME).status);
    FAILS(ICPATCH_GONE, "another cache", icpatch_load(&host, other, &cells[0], object, NAME).status);
    // Each is its cache's first site.
    FAILS(ICPATCH_GONE, "", icpatch_disable_site(other, site_of(&cells[0])));
    icpatch_unregister_thread(thread);
    icpatch_free(other);
}

static void a_second_name_is_refused(void) {
    icpatch_cell cell = {0};
    uint64_t object = WORD(&(Object){.map = 1});
    start(ICPATCH_MAKE(icpatch_options, .warm_up = 2));
    // The cache has not taken the name of a cell that has run once, but it learns nothing for two names.
    for (int run = 0; run < 9 && !host.shared; run++)
        EQ(value_of(icpatch_load(&host, vm.cache, &cell, object, NAME + run % 2 * 2)), PERFORMED);
    for (int run = 0; run < 4; run++) {
        OK(icpatch_load(&host, vm.cache, &cell, object, NAME).status);
        BAD("cell of its own", icpatch_load(&host, vm.cache, &cell, object, NAME + 2).status);
    }
#ifndef __OPTIMIZE__
    icpatch_cell warm = {0};
    for (int run = 0; run < 3; run++) load(&warm, 1, NAME);
    BAD("cell of its own", icpatch_load(&host, vm.cache, &warm, object, NAME + 2).status);
#endif
}

static void find_a_transition(void *self, const icpatch_lookup *it) {
    seen.lookups += self == &vm;
    BAD("only an address that is to be written",
        icpatch_found(it, &CASE(.action = ICPATCH_TRANSITION, .slot = FIELD(0), .word = 2)));
}

static void a_case_that_can_never_be_used_is_refused(void) {
    icpatch_cell cell = {0};
    host.lookup = find_a_transition;
    start(NULL);
    EQ(value_of(icpatch_address(&host, vm.cache, &cell, WORD(&(Object){.map = 1}), NAME)), PERFORMED);
    EQ(seen.lookups, 1);
    host.lookup = lookup;
}

static void find_the_site(void *self, const icpatch_lookup *it) {
    uint64_t site;
    seen.lookups += self == &vm;
    OK(icpatch_lookup_site(it, &site));
    OK(icpatch_found(it, &CASE(.action = ICPATCH_CONSTANT, .word = site)));
}

static void a_case_that_depends_on_its_site_serves_no_other(void) {
    icpatch_cell cells[2] = {{0}};
    host.lookup = find_the_site;
    start(NULL);
    for (uint32_t run = 0; run < 2 * 8 * 3; run++) {
        uint64_t got = load(&cells[run % 2], 1 + run / 2 % 8, NAME);
        EQ(got, site_of(&cells[run % 2]));
    }
    EQ(seen.lookups, 2 * 8);
    host.lookup = lookup;
}

static void a_form_may_do_without_the_hosts_barrier(void) {
    Assembler a;
    Object object = {.map = 1};
    start(NULL);
    Function store = wrap(&a, FORM(.kind = ICPATCH_STORE, .receiver = ICPATCH_RDI,
                                   .value = ICPATCH_RSI, .without_write_barrier = true));
    for (uint64_t value = 1; value <= 3; value++) store(WORD(&object), value, 0);
    CHECK(object.fields[1] == 3 && seen.barriers == 1);
}

static void *miss_unregistered(void *cell) {
    uint64_t object = WORD(&(Object){.map = 1});
    BAD("has not registered", icpatch_load(&host, vm.cache, cell, object, NAME).status);
    return NULL;
}

static void a_thread_that_has_not_registered_is_refused(void) {
    icpatch_cell cell = {0};
    pthread_t thread;
    host.shared = true;
    start(NULL);
    CHECK(!pthread_create(&thread, NULL, miss_unregistered, &cell) && !pthread_join(thread, NULL));
    OK(icpatch_step_out(vm.thread));
    miss_unregistered(&cell);
    OK(icpatch_step_in(vm.thread));
    EQ(load(&cell, 1, NAME), 11);
    host.shared = false;
}

static size_t lines_with(const char *path, const char *text) {
    char line[1024];
    size_t count = 0;
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file)) count += strstr(line, text) != NULL;
    fclose(file);
    return count;
}

static void a_log_is_private_and_whole_though_two_caches_share_it_and_nothing_frees_them(void) {
    const icpatch_options *options = EAGER(
        .logs = ICPATCH_MAKE(icpatch_log, .format = ICPATCH_JSON_LINES, .path = "both"), .log_count = 1);
    int status;
    if (!fork()) {
        icpatch_cell cells[2] = {{0}};
        for (int i = 0; i < 2; i++) {
            OK(icpatch_new(&host, &vm, options, &vm.cache));
            errno = EDOM;
            EQ(load(&cells[i], 1, NAME), 11);
            EQ(errno, EDOM);
        }
        _exit(0);
    }
    CHECK(wait(&status) > 0 && !status);
    struct stat file;
    CHECK(!stat("both", &file) && (file.st_mode & 0777) == 0600);
    CHECK(lines_with("both", "\"format\"") == 1 && lines_with("both", "\"patch\"") == 2);

    icpatch_cache *cache;
    options = EAGER(.logs = ICPATCH_MAKE(icpatch_log, .path = "defaults.o"), .log_count = 1);
    FAILS(ICPATCH_LOG_FAILED, "not a log", icpatch_new(&host, &vm, options, &cache));
}

int main(void) {
    in_both_modes(class_0_is_like_any_other);
    a_count_that_is_left_out_is_refused();
    in_both_modes(static_cells_serve_one_cache_after_another);
    in_both_modes(a_cell_of_another_cache_is_refused);
    in_both_modes(a_second_name_is_refused);
    a_case_that_can_never_be_used_is_refused();
    in_both_modes(a_case_that_depends_on_its_site_serves_no_other);
    a_thread_that_has_not_registered_is_refused();
    in_both_modes(a_form_may_do_without_the_hosts_barrier);
    start(NULL);
    a_log_is_private_and_whole_though_two_caches_share_it_and_nothing_frees_them();
    stop();
}
