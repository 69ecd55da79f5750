// Assertions that say where they failed, and what icpatch last complained of.

#ifndef CHECK_H
#define CHECK_H

#include <icpatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define WORD(pointer) ((uint64_t)(uintptr_t)(pointer))

// Which row of a table is under test.
static char row[128];
#define ROW(...) snprintf(row, sizeof row, __VA_ARGS__)

static inline void equal(uint64_t got, uint64_t wanted, const char *text, const char *file,
                         int line) {
    if (got == wanted) return;
    fprintf(stderr, "%s:%d: %s is %#" PRIx64 ", not %#" PRIx64 "\nrow: %s\nlatest error: %s\n",
            file, line, text, got, wanted, row, icpatch_error());
    _Exit(1);
}

#define EQ(got, wanted) equal((uint64_t)(got), (uint64_t)(wanted), #got, __FILE__, __LINE__)
#define CHECK(condition) equal(!!(condition), 1, #condition, __FILE__, __LINE__)
#define OK(call) equal(call, ICPATCH_OK, #call, __FILE__, __LINE__)

// Leaves a message that no other call gives, so that one left over from before is not taken for
// new.
static inline void forget_error(void) {
    EQ(icpatch_found(&(icpatch_lookup){.found_ = NULL}, NULL), ICPATCH_BAD_ARGUMENT);
}

static inline bool error_has(const char *text) {
    const char *error = icpatch_error();
    return *error && !strstr(error, "lookup->found_") && strstr(error, text);
}

// The call gives `status`, and a message that has `text`.
#define FAILS(status, text, call)                                                                  \
    (forget_error(), equal(call, status, #call, __FILE__, __LINE__), CHECK(error_has(text)))
#define BAD(text, call) FAILS(ICPATCH_BAD_ARGUMENT, text, call)

static inline uint64_t value_of(icpatch_answer answer) {
    OK(answer.status);
    return answer.value;
}

#endif
