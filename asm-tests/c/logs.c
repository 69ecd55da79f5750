// Writes each log to a path and through a callback, in the current folder, for the caller to read.

#define _GNU_SOURCE
#include "assembler.h"
#include <fcntl.h>
#include <pthread.h>
#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *name_of(void *self, uint64_t name, size_t *length) {
    CHECK(self == &vm);
    switch (name - NAME) {
    case 0:
        return "plain";
    case 1:
        return "a\n\"b\",\\\x1b[2J";
    case 2:
        return "bad\xff\xc3";
    case 3:
        *length = 5;
        return "nu\0ll, and no more";
    default:
        return NULL;
    }
}

static icpatch_cell cells[5];

static void locate(void *self, const icpatch_cell *cell, icpatch_source *source) {
    CHECK(self == &vm && source->size == sizeof *source);
    source->function = "f\n\xfe";
    source->file = cell == cells ? NULL : "a,\".js";
    source->line = (uint32_t)(cell - cells) + 1;
    source->column = 7;
}

static int write_lines(void *file, const char *text, size_t length) {
    CHECK(length && text[length - 1] == '\n');
    return fwrite(text, 1, length, file) == length ? 0 : errno;
}

static int refuse(void *calls, const char *text, size_t length) {
    CHECK(text && length);
    ++*(int *)calls;
    return ENOSPC;
}

static void run_cells(void) {
    memset(cells, 0, sizeof cells);
    for (size_t i = 0; i < COUNT(cells); i++) EQ(load(&cells[i], 1, NAME + i), 11);
}

static void each_format_goes_to_a_path_and_a_callback(void) {
    static const char *const PATHS[][2] = {
        {"text", "text.callback"}, {"json", "json.callback"}, {"v8", "v8.callback"}};
    icpatch_log logs[7] = {[6] = {.size = sizeof *logs}};
    for (int format = ICPATCH_TEXT; format <= ICPATCH_V8_LOG; format++) {
        logs[format] = *ICPATCH_MAKE(icpatch_log, .format = format, .path = PATHS[format][0]);
        logs[3 + format] = *ICPATCH_MAKE(icpatch_log, .format = format, .write = write_lines,
                                         .context = fopen(PATHS[format][1], "w"));
    }
    start(EAGER(.logs = logs, .log_count = COUNT(logs)));
    run_cells();
    OK(icpatch_flush(vm.cache));
    FILE *text = fopen("text", "r");
    CHECK(fgetc(text) == '[' && !fclose(text));

    size_t address;
    const icpatch_source *source =
        ICPATCH_MAKE(icpatch_source, .function = "stub", .file = "\xff.js", .line = 8, .column = 9);
    OK(icpatch_callable(vm.cache, ICPATCH_LOAD, NAME, source, &address, NULL));
    vm.cases[2] = CASE(.reason = "a \"proxy\"\n");
    EQ(((Function)address)(WORD(&(Object){.map = 2}), 0, 0), PERFORMED);
    stop();
    for (int i = 3; i < 6; i++) EQ(fclose(logs[i].context), 0);
}

static void a_failing_log_is_reported(void) {
    for (int format = ICPATCH_TEXT; format <= ICPATCH_V8_LOG; format++) {
        ROW("format %d", format);
        int calls = 0;
        icpatch_log log =
            *ICPATCH_MAKE(icpatch_log, .format = format, .write = refuse, .context = &calls);
        const icpatch_options *options = EAGER(.logs = &log, .log_count = 1);
        start(options);
        run_cells();
        FAILS(ICPATCH_LOG_FAILED, strerror(ENOSPC), icpatch_flush(vm.cache));
        CHECK(calls);
        stop();

        log = *ICPATCH_MAKE(icpatch_log, .format = format, .path = "missing/log");
        FAILS(ICPATCH_LOG_FAILED, "missing/log", icpatch_new(&host, &vm, options, &vm.cache));

        struct rlimit limit;
        log.path = (const char *[]){"full.txt", "full.jsonl", "full.log"}[format];
        start(options);
        CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && !getrlimit(RLIMIT_FSIZE, &limit));
        EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, limit.rlim_max}), 0);
        run_cells();
        FAILS(ICPATCH_LOG_FAILED, strerror(EFBIG), icpatch_flush(vm.cache));
        EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    }
}

// Whether the file that `pattern` names for this process has `text`. It is then removed.
static bool had(const char *pattern, const char *text) {
    static char path[64], bytes[1 << 16];
    snprintf(path, sizeof path, pattern, getpid());
    FILE *file = fopen(path, "r");
    CHECK(file && !unlink(path));
    size_t length = fread(bytes, 1, sizeof bytes, file);
    return !fclose(file) && memmem(bytes, length, text, strlen(text));
}

extern struct {
    uint32_t version, action;
    void *relevant, *first;
} __jit_debug_descriptor;

static void tools_are_told_of_machine_code(void) {
    size_t address;
    start(EAGER(.gdb = true, .perf_map = true, .jitdump = "."));
    OK(icpatch_callable(vm.cache, ICPATCH_LOAD, NAME,
                        ICPATCH_MAKE(icpatch_source, .function = "get_x"), &address, NULL));
    CHECK(__jit_debug_descriptor.first);
    OK(icpatch_check_symbols(vm.cache));
    stop();
    CHECK(had("/tmp/perf-%d.map", "get_x") && had("jit-%d.dump", "get_x"));
}

static void a_script_goes_to_the_v8_log(void) {
    char path[64];
    snprintf(path, sizeof path, "v8-%d", getpid());
    start(EAGER(.logs = ICPATCH_MAKE(icpatch_log, .format = ICPATCH_V8_LOG, .path = path),
                .log_count = 1));
    OK(icpatch_log_script(vm.cache, "a.js", "o.x\n"));
    FAILS(ICPATCH_BAD_ARGUMENT, "null", icpatch_log_script(vm.cache, "a.js", NULL));
    stop();
    CHECK(had("v8-%d", "\nscript-source,1,a.js,o.x\\n\n"));
}

static void *log_to_standard_error(void *unused) {
    icpatch_cache *cache;
    icpatch_cell cell = {0};
    const icpatch_log *log = ICPATCH_MAKE(icpatch_log, .format = ICPATCH_TEXT);
    OK(icpatch_new(&host, &vm, EAGER(.logs = log, .log_count = 1), &cache));
    icpatch_run(cache, &cell, ICPATCH_LOAD, WORD(&(Object){.map = 1}), NAME, 0);
    icpatch_free(cache);
    return unused;
}

static void a_child_logs_though_a_thread_was_logging_at_the_fork(void) {
    int ends[2], old = dup(2), status;
    static char bytes[1 << 16];
    CHECK(!pipe(ends) && fcntl(ends[1], F_SETPIPE_SZ, sizeof bytes) == sizeof bytes);
    CHECK(write(ends[1], bytes, sizeof bytes) == sizeof bytes && dup2(ends[1], 2) == 2);
    pthread_t stuck;
    CHECK(!pthread_create(&stuck, NULL, log_to_standard_error, NULL));
    usleep(200 * 1000);
    pid_t child = fork();
    if (!child) {
        alarm(60);
        dup2(open("/dev/null", O_WRONLY), 2);
        _exit(log_to_standard_error(NULL) != NULL);
    }
    CHECK(waitpid(child, &status, 0) == child && read(ends[0], bytes, sizeof bytes) > 0);
    CHECK(!pthread_join(stuck, NULL) && dup2(old, 2) == 2);
    EQ(status, 0);
}

int main(void) {
    host.name = name_of;
    host.locate = locate;
    each_format_goes_to_a_path_and_a_callback();
    a_failing_log_is_reported();
    tools_are_told_of_machine_code();
    a_script_goes_to_the_v8_log();
    a_child_logs_though_a_thread_was_logging_at_the_fork();
}
