#include <setjmp.h>
#include <stdbool.h>

#include "errors.h"

static jmp_buf handler;

void raise_error(void) {
    longjmp(handler, 1);
}

bool raises(void (*body)(void)) {
    if (setjmp(handler)) return true;
    body();
    return false;
}
