// icpatch: inline caches for VMs. docs/c.md is the manual of this interface.
//
// icpatch.h is generated: edit the other files of src/capi, and then run
// `UPDATE_EXPECT=1 cargo test --test c header`.
//
// - Compile against the header of the library that you link with.
// - If a struct starts with `size`, set that to the struct's size; any other value is an error.
//   Leave at zero each field whose default you want. The library copies what it keeps, unless a
//   field says otherwise.
// - In a struct, an empty array is a null pointer. Any other with a count of 0 is an error.
// - A struct that a callback is given lasts until the callback returns.
// - Names that end with `_` are not for use.
// - A pointer that is null or misaligned, and a number that is out of range, give an error. Any
//   other pointer must point to what its type says, and a handle must not have been freed.
// - The VM's duties in docs/safety.md and docs/threads.md are part of every function's contract.
//   In shared mode, above all: write to objects atomically, a new field before its map; and let
//   every thread pass a safepoint before you reuse a slot or a map's word, replace storage, or free
//   what a dropped case held.
// - No Rust panic reaches C. Should icpatch find that it has a bug, it says so and aborts.

#ifndef ICPATCH_H
#define ICPATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Cells work everywhere. Sites in machine code need this.
#if defined(__x86_64__) && defined(__linux__) && defined(__LP64__) && !defined(__ANDROID__)
#define ICPATCH_MACHINE_CODE 1
#endif

// The library takes an enum to be 4 bytes, so `-fshort-enums` will not do.
enum icpatch_any_enum_ { ICPATCH_ANY_ENUM_ };
typedef char icpatch_enums_have_4_bytes_[sizeof(enum icpatch_any_enum_) == 4 ? 1 : -1];

// 32-bit x86 would align a `uint64_t` to 4, which is too little for an atomic load.
#if defined(__GNUC__)
#define ICPATCH_ALIGNED_(bytes) __attribute__((aligned(bytes)))
#else
#define ICPATCH_ALIGNED_(bytes)
#endif

#ifndef __cplusplus
// A pointer to a struct that has its size and these fields, which lasts until the end of the block:
// `ICPATCH_MAKE(icpatch_case, .action = ICPATCH_FIELD, .slot = 16)`.
#define ICPATCH_MAKE(type, ...) (&(const type){.size = sizeof(type), __VA_ARGS__})
#endif
