// Is only compiled: without optimisation, and for a 32-bit target too.

#include <icpatch.h>

// The library reads a cell's words atomically, though 32-bit x86 aligns a `uint64_t` to 4.
typedef struct {
    uint32_t opcode;
    icpatch_cell cell;
} Instruction;
typedef char a_cell_is_aligned[offsetof(Instruction, cell) == 8 ? 1 : -1];

uint64_t increment(const icpatch_host *host, icpatch_cache *cache, Instruction *at,
                   uint64_t object) {
    uint64_t value = icpatch_load(host, cache, &at[0].cell, object, 'x').value;
    return icpatch_store(host, cache, &at[1].cell, object, 'x', value + 1).status;
}
