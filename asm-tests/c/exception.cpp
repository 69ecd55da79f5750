#include <icpatch.h>
#include <stdexcept>

#include "errors.h"

void raise_error() {
    throw std::runtime_error("the VM's error");
}

bool raises(void (*body)()) {
    try {
        body();
    } catch (const std::runtime_error &) {
        return true;
    }
    return false;
}
