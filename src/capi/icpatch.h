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

// For a count whose default is not zero, this says zero.
#define ICPATCH_NONE -1

// What became of a call. After any but `ICPATCH_OK`, `icpatch_error` says why.
typedef enum {
    ICPATCH_OK,
    // An argument is null, out of range, or at odds with another. Nothing was done.
    ICPATCH_BAD_ARGUMENT,
    // The strategy or the tool cannot work here, or there is no executable memory.
    ICPATCH_UNAVAILABLE,
    // The site, cell or function has been freed, or is another cache's.
    ICPATCH_GONE,
    // Something was invalidated or collected since the ticket was taken.
    ICPATCH_STALE,
    // The system, a limit or the site's policy said no.
    ICPATCH_REFUSED,
    // Stale cases are still in machine code. Do not run it until a later invalidation succeeds.
    ICPATCH_STILL_CACHED,
    // A log could not be opened, or has lost events.
    ICPATCH_LOG_FAILED,
} icpatch_status;

// One of the blocks of memory on the way from an object to its storage.
typedef enum {
    ICPATCH_IN_OBJECT,
    ICPATCH_IN_FIRST_HOP,
    ICPATCH_IN_SECOND_HOP,
} icpatch_block;

// What a site does.
typedef enum {
    // `o.x`
    ICPATCH_LOAD,
    // `o.x = v`
    ICPATCH_STORE,
    // `o[k]`
    ICPATCH_KEYED_LOAD,
    // `o[k] = v`
    ICPATCH_KEYED_STORE,
    // `&o.x`, to be read, for values wider than a word. A constant, and what the host returns, are given as
    // they are.
    ICPATCH_ADDRESS,
    // `&o[k]`
    ICPATCH_KEYED_ADDRESS,
    // `o.f(...)`
    ICPATCH_CALL,
    // A constant that is chosen by any word of the VM's.
    ICPATCH_WORD_LOAD,
    // A call that is chosen by any word of the VM's, such as a closure's code.
    ICPATCH_WORD_CALL,
    // A constant that is chosen by two words.
    ICPATCH_PAIR_LOAD,
    // A call that is chosen by two words, such as the types of two operands.
    ICPATCH_PAIR_CALL,
    // `x`: a constant or, for a variable, an inherited field.
    ICPATCH_GLOBAL,
    // `&x`
    ICPATCH_GLOBAL_ADDRESS,
    // `f(...)` or `super.f(...)`
    ICPATCH_GLOBAL_CALL,
    // Machine code that does nothing while it is armed, and otherwise takes its slow path.
    ICPATCH_INVALIDATION_POINT,
    // `&o.x`, for the VM to write to, and then run its own write barrier. It has a store's cases. One that
    // adds `x` changes the map and gives the new slot: write that before anything can collect or read it.
    ICPATCH_WRITE_ADDRESS,
    // `&o[k]`, to be written. It can append.
    ICPATCH_KEYED_WRITE_ADDRESS,
    // `&x`, to be written.
    ICPATCH_GLOBAL_WRITE_ADDRESS,
} icpatch_kind;

// What a word that the cache holds is. Not every one need be a pointer.
typedef enum {
    // A receiver's map, or the new map of a transition.
    ICPATCH_HOLDS_MAP,
    // The name of a site, or the key of a case.
    ICPATCH_HOLDS_NAME,
    // The holder of an inherited field.
    ICPATCH_HOLDS_HOLDER,
    // The word of a constant, of an absent property or of an accessor; or a callee.
    ICPATCH_HOLDS_CONSTANT,
    // One of the words of a site that takes words.
    ICPATCH_HOLDS_WORD,
    // The address of a target.
    ICPATCH_HOLDS_TARGET,
} icpatch_reference;

// How code is made writable. No mapping is ever writable and executable at once.
typedef enum {
    // The first of the others that works on this host. It is chosen when the cache first needs
    // executable memory, so a VM that has only cells maps none.
    ICPATCH_AUTO,
    // A memfd that is mapped twice: once to run, once to write.
    ICPATCH_DUAL,
    // `mprotect` around each write. It does not serve a shared cache.
    ICPATCH_PROTECT,
    // No executable memory: cells only.
    ICPATCH_DATA,
} icpatch_strategy;

typedef enum {
    // Lines such as `[LoadIC : inline patch x]`.
    ICPATCH_TEXT,
    // Every event, for `icpatch report` and for scripts.
    ICPATCH_JSON_LINES,
    // V8's log, for its viewers.
    ICPATCH_V8_LOG,
} icpatch_log_format;

// How to do an access for one map.
typedef enum {
    // There is no case: leave it to `perform` or `resolve`.
    ICPATCH_UNCACHED,
    // Load or store the receiver's own field at `slot`.
    ICPATCH_FIELD,
    // Load the field at `slot` of the object `word`, which is tagged as a receiver is.
    ICPATCH_INHERITED,
    // Load `word`: a method, say.
    ICPATCH_CONSTANT,
    // The property does not exist: load `word`.
    ICPATCH_ABSENT,
    // Hand `word` to the host's `call`: a getter at a load, a setter at a store.
    ICPATCH_ACCESSOR,
    // Add a property: store the field at `slot`, and give the receiver the map `word`.
    ICPATCH_TRANSITION,
    // Load or store a dense element. One case serves every index.
    ICPATCH_ELEMENT,
    // Store an element, or append one if there is room. An answer calls this `ICPATCH_ELEMENT`.
    ICPATCH_APPEND,
    // Call the address `word`, with `callee`. For a cell, the address is any word but 0.
    ICPATCH_TARGET,
    // What an armed invalidation point does. Only feedback gives it.
    ICPATCH_CONTINUE,
} icpatch_action;

// How much a site has learnt.
typedef enum {
    ICPATCH_UNINITIALIZED,
    // It has run, and holds no case yet.
    ICPATCH_PREMONOMORPHIC,
    ICPATCH_MONOMORPHIC,
    ICPATCH_POLYMORPHIC,
    // It saw too many maps, and has its cases in a table that sites of its kind share.
    ICPATCH_MEGAMORPHIC,
    // It learns nothing more.
    ICPATCH_GENERIC,
} icpatch_state;

// The inline caches of one VM.
typedef struct icpatch_cache icpatch_cache;

// The general registers at a site in machine code.
typedef struct icpatch_registers icpatch_registers;

// One thread's leave to run a shared cache's sites. It stays on that thread.
typedef struct icpatch_thread icpatch_thread;

// Where storage keeps a number of slots.
typedef struct {
    // 4 or 8, or 0 if there is no such number.
    uint32_t bytes;
    icpatch_block block;
    int32_t offset;
} icpatch_count;

// How 32 bits in memory stand for a word: they are unsigned, and the word is `(bits << shift) + addend`.
// A store of any other word goes to `perform`. A hole is those bits, as they are in memory.
typedef struct {
    // Whether there are such slots.
    bool used;
    // At most 32.
    uint8_t shift;
    uint64_t addend;
} icpatch_narrow;

// An array of slots outside the object, one or two pointers away. The pointers are used as they
// are, so fold any tag of theirs into the offsets. An access that fails a check goes to `perform`.
typedef struct {
    size_t size;
    // The offset of the pointer in the untagged object.
    int32_t first_hop;
    // The offset of a pointer in the block that the first leads to, if `has_second_hop`.
    int32_t second_hop;
    bool has_second_hop;
    // The first pointer may be null.
    bool nullable;
    // A slot that holds `hole` is left to `perform`; or with `reads_hole`, loads as `hole_value`.
    bool has_hole;
    bool reads_hole;
    // The offset of slot 0 in the last block.
    int32_t start;
    // The bytes from one slot to the next: a power of two from a slot's size, which is the default, to 128.
    uint32_t stride;
    // Each index is checked against this.
    icpatch_count length;
    // While the length is under this, an append or a new field raises the length.
    icpatch_count capacity;
    uint64_t hole;
    uint64_t hole_value;
    // An object has every field that its map names, so only a store that adds one checks the length, or for null.
    bool proven_by_map;
    // Slots have 32 bits.
    icpatch_narrow compressed;
    // So have the pointers that lead to them. One is null if those are 0.
    icpatch_narrow compressed_pointers;
} icpatch_storage;

// Values that are no objects and have a map all the same, such as the small integers.
typedef struct {
    size_t size;
    // No object and no other set has it.
    uint64_t map;
    // The values for which `(value & mask) == bits`.
    uint8_t mask;
    uint8_t bits;
    // Or if `mask` is 0, the values from `first` to `last`.
    uint64_t first;
    uint64_t last;
} icpatch_immediate;

// A VM's objects, as far as a cache needs to know them. Values are 64-bit words.
typedef struct {
    size_t size;
    // A value is an object if `(value & tag_mask) == tag_bits`, and its address is
    // `value - tag_bits`. The mask lies in the low byte, or is the top 1 to 32 bits. If it is 0,
    // every receiver is a pointer.
    uint64_t tag_mask;
    uint64_t tag_bits;
    // The word 0 is not an object either.
    bool nonzero;
    // All fields are out of line, so sites and cells hold such fields inline. Each case still has to say
    // `out_of_line`.
    bool only_out_of_line;
    // An in-object field that holds `hole` loads as `hole_value`.
    bool reads_hole;
    // The map is an unsigned integer of 4 or 8 bytes, at `map_offset` in the untagged object.
    uint32_t map_bytes;
    int32_t map_offset;
    // All in-object fields lie within this many bytes. With 128 or fewer, sites are shorter.
    uint32_t max_object_size;
    // A map that no object ever has. By default all its bits are set, so 0 is a map like any other.
    uint64_t no_map;
    uint64_t hole;
    uint64_t hole_value;
    // Where out-of-line fields are, if there are any.
    const icpatch_storage *out_of_line;
    // Where dense elements are, if there are any. They need a length.
    const icpatch_storage *elements;
    // A key is an index if `(key & index_mask) == index_bits`. With a mask in the low byte, the
    // index is `key >> index_shift`, signed. With a mask of the top 32 bits, it is the other 32.
    uint64_t index_mask;
    uint64_t index_bits;
    uint8_t index_shift;
    // Up to 8 sets. A value that is no object has the map of the first that it is in.
    const icpatch_immediate *immediates;
    size_t immediate_count;
    // No object has the map 0, so that is `no_map`. It saves an instruction in a cell's hit.
    bool maps_are_nonzero;
    // What the field of a `narrow` case holds, such as a length.
    icpatch_narrow narrow;
    // Every other in-object field has 32 bits too, as in a heap of compressed pointers.
    icpatch_narrow compressed;
} icpatch_layout;

// A request for a case. The receiver, if the site has one, is an object or has an immediate's map.
typedef struct {
    icpatch_kind kind;
    // Whether the site is a cell, and not machine code. The two never share a case.
    bool is_cell;
    // Whether an element is asked for, and not `name`.
    bool is_index;
    // With its tag; the first word at a site that takes words; and otherwise 0.
    uint64_t receiver;
    // The second word of a pair.
    uint64_t second;
    // In shared mode, answer for this map even if the receiver's has changed. At a global, it is 0.
    uint64_t map;
    // The site's name. At a keyed site, it is the key.
    uint64_t name;
    // For `icpatch_found` and `icpatch_lookup_site`.
    const void *found_;
} icpatch_lookup;

// An access for the host to do. Its words are copies, which the cache does not use again.
typedef struct {
    // For `icpatch_access_site`.
    const void *access_;
    icpatch_kind kind;
    uint32_t line;
    uint32_t column;
    // Any value; the first word at a site that takes words; and otherwise 0.
    uint64_t receiver;
    // The second word of a pair.
    uint64_t second;
    // The site's name. At a keyed site it is the key, which can be any value.
    uint64_t name;
    // What is to be stored.
    uint64_t value;
    // Null unless the access came from machine code.
    const icpatch_registers *registers;
    // Whether the site is a cell, and not machine code.
    bool is_cell;
} icpatch_access;

// A getter or a setter for the host to call.
typedef struct {
    icpatch_kind kind;
    // The `word` of the case.
    uint64_t accessor;
    uint64_t receiver;
    // What a setter is given.
    uint64_t value;
    // Null unless the access came from machine code.
    const icpatch_registers *registers;
} icpatch_accessor;

// A site of 32 bytes that lies in the VM's own tables. All zeros is a cold cell. Only the cache
// writes to one, and once it has run it stays where it is, until `icpatch_free_cells`,
// `icpatch_cells_moved` or the end of the cache.
//
// A cell that has run is that cache's. On Linux, `icpatch_free` leaves a `static` one cold. Zero any
// other before it runs in a new cache.
//
// Generated code can test these words too, as the documentation of Rust's `InlineCell` describes.
typedef struct ICPATCH_ALIGNED_(8) {
    uint64_t field_guard;
    uint64_t other_guard;
    uint64_t word;
    uint16_t slot;
    uint8_t tag;
    uint8_t sort;
    uint32_t link_;
} icpatch_cell;

// A place in the user's program, for logs and profilers. Lines and columns count from 1.
typedef struct {
    size_t size;
    const char *function;
    const char *file;
    uint32_t line;
    uint32_t column;
} icpatch_source;

// The VM's side of a cache. Make it `static const`, with all that it points to, and the compiler
// specialises a cell's hit to it.
//
// Only `perform`, `call` and `resolve` may run user code, change objects, collect, pass a safepoint,
// step out, or raise an error by `longjmp` or a C++ exception. No lock is held during any
// callback.
typedef struct {
    size_t size;
    const icpatch_layout *layout;
    // Whether many threads run the cache's sites, each of them registered. If not, only the thread
    // that made the cache uses it.
    bool shared;
    // Says how to do this access for all objects with the receiver's map, by calling
    // `icpatch_found`. If it does not, the access goes uncached.
    void (*lookup)(void *vm, const icpatch_lookup *lookup);
    // Does the whole access the slow way, and gives the value or its address. A host that only uses
    // `icpatch_try` can leave out both this and `lookup`.
    uint64_t (*perform)(void *vm, const icpatch_access *access);
    // Calls a getter or a setter. A host that has no accessors needs none.
    uint64_t (*call)(void *vm, const icpatch_accessor *accessor);
    // Gives the address that a call is to go to this once, which for machine code is never 0, and may
    // set `*callee`. A host that has no call sites needs none.
    size_t (*resolve)(void *vm, const icpatch_access *access, uint64_t *callee);
    // Optional. Runs after each store that a case has done. A hit in machine code calls it too, unless
    // its form has a `write_barrier` of its own, or is `without_write_barrier`.
    void (*write_barrier)(void *vm, uint64_t receiver, uint64_t value);
    // Optional. Tells a generational or concurrent collector that `site` now holds `word`.
    void (*holds)(void *vm, uint64_t site, icpatch_reference what, uint64_t word);
    // Optional. Gives the text of a name or a key for logs, which is copied at once. It ends at a
    // zero byte, unless `*length` is set.
    const char *(*name)(void *vm, uint64_t name, size_t *length);
    // Optional. Fills in where a cell is in the user's program, until the cell has run twice.
    void (*locate)(void *vm, const icpatch_cell *cell, icpatch_source *source);
    // Optional. Tells a VM that counts references that the cache has let `word` go. Each call of `holds` is
    // followed by one of this: when the case is dropped, the site is freed, or the cache ends. In shared mode
    // that is once every thread has passed a safepoint. It may free what nothing else can reach, and may
    // invalidate, except during `icpatch_free`. It leaves finalizers for later.
    void (*releases)(void *vm, icpatch_reference what, uint64_t word);
    // Optional. Gives what objects with a map have, such as `{x, y}`, or null. It is copied at once, for
    // `icpatch report`. The map can be an immediate's, or one that was offered.
    const char *(*describe_map)(void *vm, uint64_t map);
} icpatch_host;

// A log. Each event is written as it happens. With neither `path` nor `write`, it goes to standard error.
typedef struct {
    size_t size;
    icpatch_log_format format;
    // A new file, which only its owner can read, or an old log to overwrite. The caches of one process
    // add to the same log, unless it is V8's. Any other file is refused, and so is one that another
    // process is logging to.
    const char *path;
    // Takes whole lines, on one thread at a time, and gives 0 or an error number. It does not call
    // the cache, fork, wait for another thread, or do what only `perform` may.
    int (*write)(void *context, const char *text, size_t length);
    void *context;
} icpatch_log;

typedef struct {
    size_t size;
    icpatch_strategy strategy;
    // How many misses pass before a site's first attempt: 1 by default, or `ICPATCH_NONE`.
    int32_t warm_up;
    // How many cases a site holds before it goes megamorphic: 4 by default, and at most 255.
    int32_t max_cases;
    // How many failed attempts and lost cases are free, before a site waits between attempts: 4 by
    // default, or `ICPATCH_NONE`.
    int32_t back_off_after;
    // Each level of a megamorphic table grows to `1 << table_bits` entries: 17 by default, and at most 24.
    int32_t table_bits;
    // How many sites can have a stub of their own, before others share a routine: 256 by default, or
    // `ICPATCH_NONE`.
    int32_t own_stubs;
    // The most bytes of machine code: 256 MiB by default, and under 2 GiB.
    size_t code_limit;
    const icpatch_log *logs;
    size_t log_count;
    // The VM's promise that while a thread runs a store that may add to an object, no other changes
    // that object's map, length or storage. A shared cache then hits on such stores.
    bool one_adder_at_a_time;
    // Registers unwind information, so that a backtrace or a C++ exception passes through a site in
    // machine code.
    bool unwind;
    // Names machine code for gdb.
    bool gdb;
    // Names it in `/tmp/perf-PID.map`.
    bool perf_map;
    // A directory for `jit-PID.dump`, which samply and `perf inject --jit` read.
    const char *jitdump;
    // Counts the hits that call an accessor or search a megamorphic table, for `icpatch report`. That slows
    // them. The logs get the counts at `icpatch_flush` and `icpatch_free`.
    bool count_slow_hits;
} icpatch_options;

// What an access gives.
typedef struct {
    // What was loaded, its address, or the address to call. After a store it means nothing.
    uint64_t value;
    // The word that goes with the address to call.
    uint64_t callee;
    // If it is not `ICPATCH_OK`, there was no access, and the rest is zero.
    icpatch_status status;
    // The `icpatch_action` of the case that answered.
    uint8_t action;
    // That case's tag.
    uint8_t tag;
} icpatch_answer;

// A moment in a cache's history.
typedef struct {
    uint64_t opaque[2];
} icpatch_ticket;

// What a cell that was tried, and has missed, would like a case for.
typedef struct {
    // Whether the cell would learn a case now. If not, the VM need not work one out.
    bool wants_case;
    icpatch_ticket ticket_;
    uint64_t site_;
    uint64_t map_;
    uint64_t key_;
} icpatch_missed;

// One more word that a case tests at each hit: `(word & mask) == value`.
typedef struct {
    // The size of the word: 4 or 8, or 0 if there is no such guard.
    uint32_t bytes;
    // Where the word is in the untagged receiver, unless it is at `address`.
    int32_t offset;
    // A collector is not shown this, so before that word moves or is freed, invalidate the case.
    const void *address;
    // By default, all bits.
    uint64_t mask;
    uint64_t value;
} icpatch_second_guard;

// An action, and the facts that it rests on. It must be right for every object with the receiver's
// map, until that map or one of `validity` is invalidated.
typedef struct {
    size_t size;
    icpatch_action action;
    // A byte of the VM's, which a cell's answer gives back. With 0, fields are found fastest.
    uint8_t tag;
    // Whether `slot` is an index in the layout's `out_of_line`.
    bool out_of_line;
    // Whether the receiver's map supersedes `old_map`, so that this case takes the place of its.
    bool replaces;
    // An offset in the untagged object, which is a multiple of the field's size; or an index.
    int64_t slot;
    uint64_t word;
    // A word that goes with a target, such as the method's object. A collector sees it.
    uint64_t callee;
    uint64_t old_map;
    // Words of the VM's choosing, each of which stands for a fact, such as "this class's methods
    // are unchanged". A hit never reads them, and a collector does not see them.
    const uint64_t *validity;
    size_t validity_count;
    // Why there is no case, for logs: UTF-8 that lasts as long as the cache.
    const char *reason;
    // For `icpatch_offer`: the case does not depend on its site, so megamorphic sites may share it.
    bool for_any_site;
    // Whether `slot` is the offset of a 32-bit field, which the layout's `narrow` describes.
    bool narrow;
    // If it is not 0, the case ends by calling this address. With a field, at a call site, the callee is what
    // the field holds. With an accessor, at a form that `calls_accessors`, that is called directly; anywhere
    // else, and at a miss, it still goes to the host's `call`.
    size_t calling;
    // If it fails the site misses, and the case that the host then gives takes this one's place.
    icpatch_second_guard second_guard;
} icpatch_case;

// A word that the cache holds, for a collector to decide about.
typedef struct {
    icpatch_reference what;
    // Set it to drop the cases that hold the word. A site whose own name is dead never runs again.
    bool is_dead;
    // Set it, in a minor collection, if no later one will move or free the thing.
    bool is_old;
    // Change it if the thing has moved.
    uint64_t word;
} icpatch_held;

// It does not make or run a site, offer, arm, retarget, or raise an error.
typedef void (*icpatch_visitor)(void *context, icpatch_held *held);

// One case of a site.
typedef struct {
    // The receiver's map, or the first word.
    uint64_t map;
    uint64_t second;
    // What is asked for, unless `is_index`.
    uint64_t name;
    bool is_index;
    // Whether it is in the site's own bytes, or is a cell's first case.
    bool is_inline;
    const icpatch_case *how;
} icpatch_cached;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes a cache. Each of the host's callbacks is given `vm`. `options` may be null.
icpatch_status icpatch_new(const icpatch_host *host,
                           void *vm,
                           const icpatch_options *options,
                           icpatch_cache **cache);

// Frees a cache, its templates and its code, which nothing may be running. On Linux it leaves
// `static` cells cold. It touches no others, so they may go first, if no other function of the cache is
// called in between. A null cache is ignored.
void icpatch_free(icpatch_cache *cache);

// Gives the strategy in use, and a line for each that `ICPATCH_AUTO` passed over, which says why.
// The text lasts as long as the cache. `ICPATCH_AUTO` chooses now if it has not yet, so a VM that will
// restrict itself calls this first.
icpatch_status icpatch_get_strategy(const icpatch_cache *cache,
                                    icpatch_strategy *strategy,
                                    const char **fallbacks);

// Gives the logs the text of a `file` that an `icpatch_source` names, so that V8's viewers can show
// each site on its line. Call it once for each file, before its code runs.
icpatch_status icpatch_log_script(icpatch_cache *cache, const char *file, const char *text);

// Fails if a debugger or a profiler of the options will not show this cache's code, and says what to
// do instead. Nothing else is wrong, so print `icpatch_error` as a warning and go on.
icpatch_status icpatch_check_symbols(icpatch_cache *cache);

// Reports the events that the logs have lost.
icpatch_status icpatch_flush(icpatch_cache *cache);

// Does an access through a cell, with any of its cases. `icpatch_load` and its kin call this when
// their own test fails; call it yourself from generated code, or from another language.
//
// `name` is the site's name or, at a keyed site, the key. A site that takes words has them in
// `receiver` and `value_or_second`. An operand that the kind lacks is ignored.
//
// A cell keeps its cache, its kind and its name. Any other is an error, once the cell has run twice. After
// another kind or name the cell caches nothing, so that no hit can hide the mistake.
icpatch_answer icpatch_run(icpatch_cache *cache,
                           icpatch_cell *cell,
                           icpatch_kind kind,
                           uint64_t receiver,
                           uint64_t name,
                           uint64_t value_or_second);

// As `icpatch_run`, for `icpatch_try`.
icpatch_answer icpatch_try_run(icpatch_cache *cache,
                               icpatch_cell *cell,
                               icpatch_kind kind,
                               uint64_t receiver,
                               uint64_t name,
                               uint64_t value_or_second,
                               icpatch_missed *missed);

// Teaches a cell that `wants_case` the case for the map that its receiver had when it was tried. That can be
// before the VM's own access or after it. The case is `ICPATCH_STALE` if anything has been invalidated or
// collected since. It serves this cell alone, unless it is `for_any_site`. In shared mode, call it from a
// registered thread.
icpatch_status icpatch_offer_missed(icpatch_cache *cache,
                                    const icpatch_missed *missed,
                                    const icpatch_case *offered);

// Gives the site of a cell, or `ICPATCH_GONE` if it has not run in this cache.
icpatch_status icpatch_site_of(icpatch_cache *cache, const icpatch_cell *cell, uint64_t *site);

// Frees the sites of those cells that have run, and leaves them all cold. No access through them
// may be under way, but for one that is inside `perform`, `call` or `resolve`.
icpatch_status icpatch_free_cells(icpatch_cache *cache, icpatch_cell *cells, size_t count);

// Says that cells have been copied here, as by `realloc` or a moving collector. Call it before
// they run and, if the originals are gone, once for all of them and before any other function of the
// cache. No other thread may have been in a function of the cache while they were copied. Each is its
// original's only copy, and neither has run or been asked for its site since. No original runs again,
// or has been given to `icpatch_free_cells`. If the cells are not adjacent, keep the originals until you
// have called this for each.
icpatch_status icpatch_cells_moved(icpatch_cache *cache,
                                   icpatch_cell *cells,
                                   size_t count);

// Shows `visitor` each distinct word that the cache holds, and then follows what it decided. Call
// it at each collection that moves or frees any: after tracing to treat them as weak, and while
// tracing too for those that are strong. In shared mode every other thread is at a safepoint, or has
// stepped out, and none makes a site, looks up, offers, arms or retargets.
icpatch_status icpatch_visit(icpatch_cache *cache,
                             icpatch_visitor visitor,
                             void *context);

// As `icpatch_visit`, for a minor collection. It shows, and costs, only the cases that are new or
// that hold something not yet called old.
icpatch_status icpatch_visit_young(icpatch_cache *cache, icpatch_visitor visitor, void *context);

// Gives a site's state, and shows its cases, oldest first, to `each` unless that is null.
icpatch_status icpatch_feedback(icpatch_cache *cache,
                                uint64_t site,
                                icpatch_state *state,
                                void (*each)(void *context, const icpatch_cached *cached),
                                void *context);

// Answers a lookup, from within the host's `lookup`. A case that such a site can never use is an error.
// After an error the access goes uncached.
icpatch_status icpatch_found(const icpatch_lookup *lookup,
                             const icpatch_case *found);

// Gives the site that missed, from within the host's `lookup`. Ask for it if the case depends on where
// the access is written, as for a private method. The case then serves this site alone.
icpatch_status icpatch_lookup_site(const icpatch_lookup *lookup,
                                   uint64_t *site);

// Gives the site that missed, from within the host's `perform` or `resolve`. Ask for it before freeing its
// cell, or moving any: in a cell's first run, the id would then name no site.
icpatch_status icpatch_access_site(const icpatch_access *access,
                                   uint64_t *site);

// Drops every case that rests on `validity`. Make the change first. Once this or any other
// invalidation returns, no thread starts a hit on what it dropped.
icpatch_status icpatch_invalidate(icpatch_cache *cache, uint64_t validity);

// Drops every case for a map or a word, and every transition to it. Call it before that word is used
// for another.
icpatch_status icpatch_invalidate_map(icpatch_cache *cache,
                                      uint64_t map);

// Drops every case.
icpatch_status icpatch_invalidate_all(icpatch_cache *cache);

// Makes every case that calls `from` call `to`, with no miss. Have `lookup` give `to` first. In
// shared mode a thread may still enter `from` until its next safepoint.
icpatch_status icpatch_retarget(icpatch_cache *cache, size_t from, size_t to);

// Makes a site forget all that it has learnt.
icpatch_status icpatch_clear_site(icpatch_cache *cache, uint64_t site);

// Makes a site cache nothing, for good. It still works.
icpatch_status icpatch_disable_site(icpatch_cache *cache, uint64_t site);

// Handles a miss for a site's own slow path, just as the built-in one would. A site that takes
// words has them in `receiver` and `key_or_second`. An operand that the site lacks is ignored.
icpatch_answer icpatch_miss(icpatch_cache *cache,
                            uint64_t site,
                            uint64_t receiver,
                            uint64_t key_or_second,
                            uint64_t value);

// Gives the present moment, for `icpatch_offer` and `icpatch_arm`.
icpatch_status icpatch_take_ticket(icpatch_cache *cache, icpatch_ticket *ticket);

// Counts a miss at `site` and offers it a case, for a VM that looks up and accesses in one go. Take
// the ticket before looking up. `key` counts only at a keyed site, and a site that takes words has
// them in `map` and `key`. The case serves this site alone, unless it is `for_any_site`. It gives
// `ICPATCH_OK` if the case is now cached. In shared mode, call it from a registered thread, so that no other
// frees the map, or what the case holds, meanwhile.
icpatch_status icpatch_offer(icpatch_cache *cache,
                             const icpatch_ticket *ticket,
                             uint64_t site,
                             uint64_t map,
                             uint64_t key,
                             const icpatch_case *offered);

// The message of this thread's latest error, or "". It holds until the thread's next error.
const char *icpatch_error(void);

// Lets this thread run sites. On a thread that has not registered, a cell's miss is an error, and a
// miss in machine code aborts with a message.
icpatch_status icpatch_register_thread(icpatch_cache *cache, icpatch_thread **thread);

// It may come before or after `icpatch_free`. A null thread is ignored.
void icpatch_unregister_thread(icpatch_thread *thread);

// Says that this thread is not in the middle of a hit. Call it now and then: until every thread has,
// old cases are not freed, and a site's first case is not replaced.
icpatch_status icpatch_safepoint(icpatch_thread *thread);

// Frees what every thread has left, refills the cells that waited for that, and gives the number of
// things that still wait. Every miss and invalidation does so too, so call it when they have ceased.
icpatch_status icpatch_reclaim(icpatch_cache *cache,
                               size_t *waiting);

// Says that this thread runs no site until `icpatch_step_in`, so that it holds nothing up while it
// blocks. These two do not nest.
icpatch_status icpatch_step_out(icpatch_thread *thread);

icpatch_status icpatch_step_in(icpatch_thread *thread);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#ifdef ICPATCH_MACHINE_CODE

// A function's stack frame at its sites and calls, for unwinders.
typedef enum {
    // A backtrace ends here, and no C++ exception passes.
    ICPATCH_FRAME_UNKNOWN,
    // The return address is on top of the stack, and no callee-saved register has changed.
    ICPATCH_FRAME_LEAF,
    // `push rbp; mov rbp, rsp` has run, and no other callee-saved register has changed.
    ICPATCH_FRAME_POINTER,
} icpatch_frame;

// Each is one more than its number in an instruction.
typedef enum {
    ICPATCH_NO_REGISTER,
    ICPATCH_RAX,
    ICPATCH_RCX,
    ICPATCH_RDX,
    ICPATCH_RBX,
    ICPATCH_RSP,
    ICPATCH_RBP,
    ICPATCH_RSI,
    ICPATCH_RDI,
    ICPATCH_R8,
    ICPATCH_R9,
    ICPATCH_R10,
    ICPATCH_R11,
    ICPATCH_R12,
    ICPATCH_R13,
    ICPATCH_R14,
    ICPATCH_R15,
} icpatch_register;

// The sorts of case that a site's own bytes can have room for. They are bits, to be combined.
typedef enum {
    ICPATCH_ROOM_FIELD = 1,
    ICPATCH_ROOM_OUT_OF_LINE = 2,
    ICPATCH_ROOM_CONSTANT = 4,
    ICPATCH_ROOM_INHERITED = 8,
    ICPATCH_ROOM_TRANSITION = 16,
    ICPATCH_ROOM_ELEMENT = 32,
    ICPATCH_ROOM_APPEND = 64,
    // A target that is over 2 GiB from the site, as the VM's own functions may be.
    ICPATCH_ROOM_FAR_TARGET = 128,
    // The site's other cases, for each of the layout's immediates.
    ICPATCH_ROOM_IMMEDIATE = 256,
    // All of those above, and a narrow field.
    ICPATCH_ROOM_ANY = 512,
    ICPATCH_ROOM_NARROW = 1024,
    // A direct call, at a form that `calls_accessors`.
    ICPATCH_ROOM_ACCESSOR = 2048,
    // A second guard before the site's other cases.
    ICPATCH_ROOM_SECOND_GUARD = 4096,
    // The same, if it tests a whole 32-bit word, which takes less room.
    ICPATCH_ROOM_VERSION = 8192,
} icpatch_room;

// The bytes of a site, for the VM's assembler to copy. It lasts as long as its cache.
typedef struct icpatch_template icpatch_template;

// A site whose bytes the VM's assembler has copied.
typedef struct {
    size_t size;
    const icpatch_template *code_template;
    // Where its bytes start in the function, after any padding.
    size_t offset;
    // A keyed site has none.
    uint64_t name;
    uint32_t line;
    uint32_t column;
    // If it is not 0, the site misses by jumping to this offset in the function, with its operands
    // as they were and its id in the first scratch register. That code calls `icpatch_miss` or
    // `icpatch_offer`, and goes on after the site, or jumps to the target. An invalidation point must
    // have one, where it finds every register as it was.
    size_t slow_path;
    // If it is not 0, the offset of code that does the whole access with no cache, and goes on after
    // the site, or jumps to the target. Once the site's misses stop teaching it anything, nearly all
    // jump straight there. It excludes a slow path, and a shared cache.
    size_t fallback;
} icpatch_site;

// Says that the code from `offset` on is another function's, until the next such offset. Logs, profilers and
// debuggers name it, and its sites, after `source`.
typedef struct {
    size_t size;
    size_t offset;
    const icpatch_source *source;
    // As in `icpatch_code`. It counts from the start of all the bytes.
    size_t entry;
} icpatch_function;

// A function that the VM has assembled.
typedef struct {
    size_t size;
    const uint8_t *bytes;
    size_t length;
    const icpatch_site *sites;
    size_t site_count;
    // Optional.
    const icpatch_source *source;
    icpatch_frame frame;
    // Any other functions in the same bytes. They share its `frame`, and are freed with it.
    const icpatch_function *functions;
    size_t function_count;
    // An offset that every call passes, where gdb puts the function's breakpoint.
    size_t entry;
} icpatch_code;

// Makes the VM's own code writable for a moment. icpatch does the stores, and synchronises. The
// callbacks run while the cache is locked, so they do not call it, fork, raise an error, or wait for
// a lock that a fork handler takes. Any thread of a shared cache may call them, for as long as the code
// is attached. After `close`, or a failed `open`, the code is executable.
//
// A second view is of memory that a forked child shares with its parent. Unless the VM gives the child
// a copy as of the fork, the child neither runs that code nor calls the cache.
typedef struct {
    size_t size;
    // Gives 0 or an error number. `*writable` starts as `start`. For a second view of the code, set
    // it to the same place there; a shared cache needs one, since the code stays executable.
    int (*open)(void *context, const uint8_t *start, size_t length, uint8_t **writable);
    // Optional. Makes the code executable again.
    void (*close)(void *context, const uint8_t *start, size_t length);
    void *context;
} icpatch_writer;

// The registers and options of a site. It has those registers that its kind needs, and no other.
//
// A site changes its result, its scratch registers, the flags, and the 128 bytes below `rsp`. It
// keeps every other register but its `clobbers`, on a miss too. A miss needs 16 KiB of stack
// beside the host's own.
typedef struct {
    size_t size;
    icpatch_kind kind;
    // Or the first word.
    icpatch_register receiver;
    // Or the second word.
    icpatch_register key;
    icpatch_register value;
    // A call site may have one too, and puts the target's callee there.
    icpatch_register result;
    // `r10` and `r11` by default.
    icpatch_register scratch[2];
    // Bits of `icpatch_room`. By default a site has room for an own field, an element or a near target.
    uint32_t room;
    // A miss may change the registers whose bits are here, such as `1 << ICPATCH_RCX`, and so need
    // not save them.
    uint32_t clobbers;
    // Only objects reach the site.
    bool without_tag_test;
    // A miss may change the vector registers, as a C call may, which makes it faster.
    bool clobbers_vectors;
    // A call site jumps to its target.
    bool tail;
    // A store that hits runs no write barrier, though the host has one.
    bool without_write_barrier;
    // Position-independent code that runs after each store that hits, and falls through. Without it,
    // a hit calls the host's `write_barrier`, and saves as many registers as a miss does.
    const uint8_t *write_barrier;
    size_t write_barrier_length;
    // An accessor whose case is `calling` is called directly, as a call site would. It finds the stack and the
    // operands as they were, and its word in the first scratch register. A getter returns in `result`.
    bool calls_accessors;
} icpatch_form;

// Bytes that the library keeps.
typedef struct {
    const uint8_t *start;
    size_t length;
} icpatch_bytes;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Copies position-independent code into the cache's executable memory, at a multiple of 16, and gives
// its address. `site_ids` is null, or has room for the id of each site. An error leaves it as it was.
icpatch_status icpatch_install(icpatch_cache *cache,
                               const icpatch_code *code,
                               size_t *address,
                               uint64_t *site_ids);

// Gives the number of bytes that `icpatch_attach` needs after the instructions of `code`. It does not
// read `bytes` or `length`.
icpatch_status icpatch_tail_size(const icpatch_code *code,
                                 size_t *tail_size);

// Attaches the sites of a function that stays in the VM's own executable memory, where `code->bytes`
// is its address. Its `length` includes the tail, which the cache fills with miss code. Nothing runs
// it meanwhile, and nothing else changes its sites or its tail. It stays mapped and readable until
// `icpatch_free_code` succeeds.
icpatch_status icpatch_attach(icpatch_cache *cache,
                              const icpatch_code *code,
                              const icpatch_writer *writer,
                              uint64_t *site_ids);

// Makes a C function that is one site and nothing else. It takes the receiver or the words, then any
// key, then any value. A call passes all its arguments on. `source` and `site_id` may be null.
icpatch_status icpatch_callable(icpatch_cache *cache,
                                icpatch_kind kind,
                                uint64_t name,
                                const icpatch_source *source,
                                size_t *address,
                                uint64_t *site_id);

// Frees the function at `address`, and its sites, and drops every case that calls into it. No frame is
// in it. In shared mode other threads may still be, if each leaves by its next safepoint.
icpatch_status icpatch_free_code(icpatch_cache *cache,
                                 size_t address);

// Shows `take` the disassembly of the function at `address`, as it is now.
icpatch_status icpatch_listing(icpatch_cache *cache,
                               size_t address,
                               void (*take)(void *context, const char *text),
                               void *context);

// Gives the two addresses that a call site's targets return to, for stack maps. For a tail call, or a
// site that calls nothing, both are 0.
icpatch_status icpatch_return_addresses(icpatch_cache *cache,
                                        uint64_t site,
                                        size_t *after_hit,
                                        size_t *after_miss);

// Gives the site that a frame is in, by the address that it returns to: either of the site's two, or that of a
// miss. `end` is the address just after the site, where its function goes on. For any other address it gives
// `ICPATCH_GONE`.
icpatch_status icpatch_site_returning_to(icpatch_cache *cache,
                                         size_t address,
                                         uint64_t *site,
                                         size_t *end);

// Makes invalidation points do nothing until one of `validity` is invalidated. Take the ticket, check
// that the facts still hold, and then arm. After `ICPATCH_STALE`, do all three again.
icpatch_status icpatch_arm(icpatch_cache *cache,
                           const icpatch_ticket *ticket,
                           const uint64_t *points,
                           size_t point_count,
                           const uint64_t *validity,
                           size_t validity_count);

// Gives the place where a register other than `rsp` is saved, which a moving collector can update
// until the callback returns.
icpatch_status icpatch_saved_register(const icpatch_registers *registers,
                                      icpatch_register which,
                                      uint64_t **slot);

// Gives the site's `rsp`, and the address just after the site, which is the key for a stack map.
icpatch_status icpatch_saved_frame(const icpatch_registers *registers,
                                   size_t *stack_pointer,
                                   size_t *resume_address);

// Gives the template for a form, which is encoded the first time.
icpatch_status icpatch_get_template(icpatch_cache *cache,
                                    const icpatch_form *form,
                                    const icpatch_template **code_template);

// Gives what an assembler that has reached `offset` in its function is to copy there: `padding`, which
// is a no-op that aligns the site and is empty unless the cache is shared, and then `site`.
icpatch_status icpatch_template_bytes(const icpatch_template *code_template,
                                      size_t offset,
                                      icpatch_bytes *padding,
                                      icpatch_bytes *site);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif // ICPATCH_MACHINE_CODE

// Accesses through cells. Each tests the cell's case, or its row's, in the caller's own code, and
// calls `icpatch_run` if that fails. `host` is the one that the cache was made with. That test
// trusts `host`, `cache`, `cell` and `name`, as a hand-written one would. Without optimisation it is
// left out, so that `icpatch_run` checks every access. Names that end with `_` are not for use.

#if defined(__GNUC__)
// Unless it is folded, an inlined access is 50 KB of code and 10 KB of stack.
#ifdef __OPTIMIZE__
#define ICPATCH_INLINE_ static inline __attribute__((always_inline, unused))
#define ICPATCH_TESTS_INLINE_ 1
#else
#define ICPATCH_INLINE_ static inline __attribute__((unused))
#define ICPATCH_TESTS_INLINE_ 0
#endif
#define ICPATCH_LIKELY_(condition) __builtin_expect(!!(condition), 1)
#define ICPATCH_IN_REGISTER_(variable) __asm__("" : "+r"(variable))
#define ICPATCH_HAS_ATOMICS_ 1
#define ICPATCH_ACQUIRE_(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define ICPATCH_RELEASE_(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
typedef uint32_t __attribute__((may_alias)) icpatch_u32_;
typedef uint64_t __attribute__((may_alias, aligned(8))) icpatch_u64_;
#else
// With no atomics, the cells of a shared cache always call the library.
#define ICPATCH_INLINE_ static inline
#define ICPATCH_TESTS_INLINE_ 1
#define ICPATCH_LIKELY_(condition) (condition)
#define ICPATCH_IN_REGISTER_(variable) (void)0
#define ICPATCH_HAS_ATOMICS_ 0
#define ICPATCH_ACQUIRE_(place) (*(place))
#define ICPATCH_RELEASE_(place, value) (*(place) = (value))
typedef uint32_t icpatch_u32_;
typedef uint64_t icpatch_u64_;
#endif

#define ICPATCH_LOAD_(place) (host->shared ? ICPATCH_ACQUIRE_(place) : *(place))
#define ICPATCH_PEEK_(field) ICPATCH_LOAD_(&cell->field)

ICPATCH_INLINE_ uint64_t icpatch_read_(const icpatch_host *host, uint64_t base, int64_t offset,
                                       size_t bytes) {
    const void *at = (const char *)(uintptr_t)base + offset;
    const icpatch_u32_ *narrow = (const icpatch_u32_ *)at;
    const icpatch_u64_ *wide = (const icpatch_u64_ *)at;
    if (bytes == 4) return host->shared ? ICPATCH_ACQUIRE_(narrow) : *narrow;
    return host->shared ? ICPATCH_ACQUIRE_(wide) : *wide;
}

ICPATCH_INLINE_ void icpatch_write_(const icpatch_host *host, uint64_t base, int64_t offset,
                                    size_t bytes, uint64_t value) {
    void *at = (char *)(uintptr_t)base + offset;
    if (host->shared && bytes == 4) ICPATCH_RELEASE_((icpatch_u32_ *)at, (uint32_t)value);
    else if (host->shared) ICPATCH_RELEASE_((icpatch_u64_ *)at, value);
    else if (bytes == 4) *(icpatch_u32_ *)at = (uint32_t)value;
    else *(icpatch_u64_ *)at = value;
}

ICPATCH_INLINE_ uint64_t icpatch_decode_(const icpatch_narrow *narrow, uint64_t bits) {
    return narrow->used ? (bits << narrow->shift) + narrow->addend : bits;
}

ICPATCH_INLINE_ bool icpatch_is_under_(const icpatch_host *host, const icpatch_count *bound,
                                       icpatch_block block, uint64_t base, uint64_t index) {
    return !bound || bound->bytes == 0 || bound->block != block ||
           ICPATCH_LIKELY_(index < icpatch_read_(host, base, bound->offset, bound->bytes));
}

// Follows `storage` from the object `blocks[0]` to its last block, unless the first pointer is null or
// `index` is not under the bound. With no bound, it checks neither.
ICPATCH_INLINE_ bool icpatch_follow_(const icpatch_host *host, const icpatch_storage *storage,
                                     const icpatch_count *bound, uint64_t blocks[3],
                                     uint64_t index) {
    const icpatch_narrow *pointers = &storage->compressed_pointers;
    size_t bytes = pointers->used ? 4 : sizeof(void *);
    uint64_t bits;
    if (!icpatch_is_under_(host, bound, ICPATCH_IN_OBJECT, blocks[0], index)) return false;
    bits = icpatch_read_(host, blocks[0], storage->first_hop, bytes);
    if (bound && storage->nullable && !ICPATCH_LIKELY_(bits)) return false;
    blocks[2] = blocks[1] = icpatch_decode_(pointers, bits);
    if (!icpatch_is_under_(host, bound, ICPATCH_IN_FIRST_HOP, blocks[1], index)) return false;
    if (!storage->has_second_hop) return true;
    blocks[2] = icpatch_decode_(pointers, icpatch_read_(host, blocks[1], storage->second_hop, bytes));
    return icpatch_is_under_(host, bound, ICPATCH_IN_SECOND_HOP, blocks[2], index);
}

// What a polymorphic or megamorphic cell points to. It repeats the start of the library's `Row`.
typedef struct {
    uint64_t factor, start;
    uint32_t seed, shift;
} icpatch_hash_;

typedef struct {
    icpatch_hash_ fields;
    uint64_t unused[5];
    icpatch_hash_ records;
    uint64_t name;
} icpatch_row_;

// Likewise its `Record`, its ops, and some sets of those and of kinds.
typedef struct {
    uint64_t map;
    uint32_t slot;
    uint8_t op, second_guard, guard, tag;
    uint64_t name, word, second;
    size_t target, site;
    uint64_t at, mask, value;
} icpatch_record_;

enum {
    ICPATCH_OP_IN_OBJECT_ = 0,
    ICPATCH_OP_CONSTANT_ = 1,
    ICPATCH_OP_OUT_OF_LINE_ = 2,
    ICPATCH_OP_INHERITED_ = 3,
    ICPATCH_OP_ADD_ = 5,
    ICPATCH_OP_ACCESSOR_ = 10,
    ICPATCH_OP_ELEMENT_ = 12,
    ICPATCH_OP_APPEND_ = 13,
    ICPATCH_OP_CALL_ = 14,
    ICPATCH_OPS_IN_OBJECT_ = 1 << 0 | 1 << 3 | 1 << 5 | 1 << 15 | 1 << 17,
    ICPATCH_OPS_OUT_OF_LINE_ = 1 << 2 | 1 << 4 | 1 << 6 | 1 << 16 | 1 << 18,
    ICPATCH_OPS_NARROW_ = 1 << 7 | 1 << 8 | 1 << 9,
    ICPATCH_OPS_INHERITED_ = 1 << 3 | 1 << 4 | 1 << 8 | 1 << 17 | 1 << 18,
    ICPATCH_OPS_ADDING_ = 1 << 5 | 1 << 6 | 1 << 9,
    ICPATCH_POINTS_TO_ROW_ = 127,

    ICPATCH_STORES_ = 1 << ICPATCH_STORE | 1 << ICPATCH_KEYED_STORE,
    ICPATCH_NAMED_WRITES_ = 1 << ICPATCH_STORE | 1 << ICPATCH_WRITE_ADDRESS,
    ICPATCH_KEYED_WRITES_ = 1 << ICPATCH_KEYED_STORE | 1 << ICPATCH_KEYED_WRITE_ADDRESS,
    ICPATCH_WRITES_ = ICPATCH_NAMED_WRITES_ | ICPATCH_KEYED_WRITES_ | 1 << ICPATCH_GLOBAL_WRITE_ADDRESS,
    ICPATCH_NAMED_ = ICPATCH_NAMED_WRITES_ | 1 << ICPATCH_LOAD | 1 << ICPATCH_ADDRESS,
    ICPATCH_KEYED_ = ICPATCH_KEYED_WRITES_ | 1 << ICPATCH_KEYED_LOAD | 1 << ICPATCH_KEYED_ADDRESS,
    ICPATCH_ADDRESSES_ = (ICPATCH_WRITES_ & ~ICPATCH_STORES_) | 1 << ICPATCH_ADDRESS |
                         1 << ICPATCH_KEYED_ADDRESS | 1 << ICPATCH_GLOBAL_ADDRESS,
    ICPATCH_VARIABLES_ = 1 << ICPATCH_GLOBAL | 1 << ICPATCH_GLOBAL_ADDRESS | 1 << ICPATCH_GLOBAL_WRITE_ADDRESS,
    ICPATCH_PAIRS_ = 1 << ICPATCH_PAIR_LOAD | 1 << ICPATCH_PAIR_CALL,
    ICPATCH_WORDS_ = ICPATCH_PAIRS_ | 1 << ICPATCH_WORD_LOAD | 1 << ICPATCH_WORD_CALL,
    ICPATCH_CALLS_ = 1 << ICPATCH_CALL | 1 << ICPATCH_WORD_CALL | 1 << ICPATCH_PAIR_CALL | 1 << ICPATCH_GLOBAL_CALL
};

#define ICPATCH_HAS_(set, number) ((set) >> (number) & 1)
#define ICPATCH_KIND_IN_(set) ICPATCH_HAS_(set, it->kind)

// One access, as far as it has got.
typedef struct {
    const icpatch_host *host;
    icpatch_cache *cache;
    const icpatch_cell *cell;
    icpatch_kind kind;
    bool is_only_tried;
    uint64_t receiver, name, value, object, map, guard;
    // The case that has matched.
    unsigned op, tag;
    uint64_t slot, word, target;
    icpatch_answer answer;
} icpatch_try_;

ICPATCH_INLINE_ bool icpatch_answer_(icpatch_try_ *it, icpatch_action action, uint64_t word) {
    bool is_call = ICPATCH_KIND_IN_(ICPATCH_CALLS_);
    it->answer.value = is_call ? it->target : word;
    it->answer.callee = is_call ? word : 0;
    it->answer.action = (uint8_t)(is_call ? ICPATCH_TARGET : action);
    it->answer.tag = (uint8_t)it->tag;
    return true;
}

// Does the access at the case's slot of `base`: an index in `storage`, or with none an offset. Holes are
// left to the library.
ICPATCH_INLINE_ bool icpatch_slot_(icpatch_try_ *it, icpatch_action action, bool may_grow,
                                   const icpatch_storage *storage, const icpatch_narrow *narrow,
                                   uint64_t base) {
    const icpatch_host *host = it->host;
    const icpatch_layout *layout = host->layout;
    bool has_hole = storage ? storage->has_hole || storage->reads_hole
                            : layout->reads_hole && narrow != &layout->narrow;
    size_t bytes = narrow->used ? 4 : 8;
    int64_t offset = (int64_t)it->slot;
    uint64_t blocks[3] = {base, 0, 0}, grown = 0, bits = 0;
    if (storage) {
        const icpatch_count *length = &storage->length;
        if (!icpatch_follow_(host, storage, storage->proven_by_map && !may_grow ? NULL : length, blocks, it->slot)) {
            if (!may_grow || !storage->capacity.bytes) return false;
            if (!icpatch_follow_(host, storage, &storage->capacity, blocks, it->slot)) return false;
            grown = blocks[length->block];
            if (icpatch_read_(host, grown, length->offset, length->bytes) != it->slot) return false;
        }
        base = blocks[2];
        offset = storage->start + (int64_t)(it->slot * (storage->stride ? storage->stride : bytes));
    }
    if (ICPATCH_KIND_IN_(ICPATCH_WRITES_) && (action == ICPATCH_TRANSITION || grown || !storage || storage->reads_hole))
        has_hole = false;
    if (has_hole || !ICPATCH_KIND_IN_(ICPATCH_STORES_ | ICPATCH_ADDRESSES_))
        bits = icpatch_read_(host, base, offset, bytes);
    if (has_hole && !ICPATCH_LIKELY_(bits != (storage ? storage->hole : layout->hole))) return false;
    if (ICPATCH_KIND_IN_(ICPATCH_STORES_)) {
        bits = narrow->used ? (uint32_t)((it->value - narrow->addend) >> narrow->shift) : it->value;
        if (!ICPATCH_LIKELY_(icpatch_decode_(narrow, bits) == it->value)) return false;
        icpatch_write_(host, base, offset, bytes, bits);
    }
    if (storage && grown) icpatch_write_(host, grown, storage->length.offset, storage->length.bytes, it->slot + 1);
    if (action == ICPATCH_TRANSITION)
        icpatch_write_(host, it->object, layout->map_offset, layout->map_bytes, it->word);
    if (ICPATCH_KIND_IN_(ICPATCH_STORES_) && host->write_barrier)
        host->write_barrier(*(void **)(void *)it->cache, it->receiver, it->value);
    if (ICPATCH_KIND_IN_(ICPATCH_ADDRESSES_)) return icpatch_answer_(it, action, base + (uint64_t)offset);
    return icpatch_answer_(it, action, icpatch_decode_(narrow, bits));
}

// Does the case that has matched, whose op is `op`.
ICPATCH_INLINE_ bool icpatch_do_(icpatch_try_ *it, unsigned op) {
    const icpatch_layout *layout = it->host->layout;
    const icpatch_storage *spilt = layout->out_of_line, *elements = layout->elements;
    bool writes = ICPATCH_KIND_IN_(ICPATCH_NAMED_WRITES_), is_call = ICPATCH_KIND_IN_(ICPATCH_CALLS_);
    bool adds = writes && ICPATCH_HAS_(ICPATCH_OPS_ADDING_, op);
    bool is_inherited = !writes && ICPATCH_HAS_(ICPATCH_OPS_INHERITED_, op);
    icpatch_action action = adds ? ICPATCH_TRANSITION : is_inherited ? ICPATCH_INHERITED : ICPATCH_FIELD;
    uint64_t base = is_inherited ? it->word : it->object;
    if (ICPATCH_KIND_IN_(ICPATCH_KEYED_)) {
        bool may_grow = ICPATCH_KIND_IN_(ICPATCH_KEYED_WRITES_) && op == ICPATCH_OP_APPEND_;
        int64_t index = layout->index_mask >> 32 ? (int32_t)(uint32_t)it->name
                                                 : (int64_t)it->name >> layout->index_shift;
        it->slot = (uint64_t)index;
        return elements && (may_grow || op == ICPATCH_OP_ELEMENT_) &&
               ICPATCH_LIKELY_((it->name & layout->index_mask) == layout->index_bits && index >= 0) &&
               icpatch_slot_(it, ICPATCH_ELEMENT, may_grow, elements, &elements->compressed, it->object);
    }
    if (!writes && ICPATCH_LIKELY_(op == (is_call ? ICPATCH_OP_CALL_ : ICPATCH_OP_CONSTANT_)))
        return icpatch_answer_(it, it->slot ? ICPATCH_ABSENT : ICPATCH_CONSTANT, it->word);
    if (ICPATCH_HAS_(ICPATCH_OPS_IN_OBJECT_, op))
        return icpatch_slot_(it, action, adds, NULL, &layout->compressed, base);
    if (spilt && ICPATCH_HAS_(ICPATCH_OPS_OUT_OF_LINE_, op))
        return icpatch_slot_(it, action, adds, spilt, &spilt->compressed, base);
    if (layout->narrow.used && ICPATCH_HAS_(ICPATCH_OPS_NARROW_, op))
        return icpatch_slot_(it, action, adds, NULL, &layout->narrow, base);
    if (is_call || op != ICPATCH_OP_ACCESSOR_ || !(it->is_only_tried || it->host->call)) return false;
    if (!it->is_only_tried) {
        icpatch_accessor accessor = {it->kind, it->word, it->receiver, it->value, NULL};
        it->word = it->host->call(*(void **)(void *)it->cache, &accessor);
    }
    return icpatch_answer_(it, ICPATCH_ACCESSOR, it->word);
}

// The one op of the cell's field guard, or the commonest of its other guard. It is -1 if that has none.
ICPATCH_INLINE_ int icpatch_usual_op_(const icpatch_try_ *it, bool is_field) {
    int spilt = it->host->layout->only_out_of_line;
    if (is_field && ICPATCH_KIND_IN_(ICPATCH_NAMED_)) return spilt ? ICPATCH_OP_OUT_OF_LINE_ : ICPATCH_OP_IN_OBJECT_;
    if (is_field && ICPATCH_KIND_IN_(ICPATCH_VARIABLES_)) return ICPATCH_OP_INHERITED_ + spilt;
    if (is_field) return ICPATCH_KIND_IN_(ICPATCH_KEYED_) ? ICPATCH_OP_ELEMENT_ : -1;
    if (ICPATCH_KIND_IN_(ICPATCH_KEYED_)) return ICPATCH_KIND_IN_(ICPATCH_WRITES_) ? ICPATCH_OP_APPEND_ : -1;
    if (ICPATCH_KIND_IN_(ICPATCH_NAMED_WRITES_)) return ICPATCH_OP_ADD_ + spilt;
    return ICPATCH_KIND_IN_(ICPATCH_CALLS_) ? ICPATCH_OP_CALL_ : ICPATCH_OP_CONSTANT_;
}

// Reads the cell's case, if this one of its guards matches.
ICPATCH_INLINE_ bool icpatch_try_guard_(icpatch_try_ *it, bool is_field) {
    const icpatch_host *host = it->host;
    const icpatch_cell *cell = it->cell;
    int usual = icpatch_usual_op_(it, is_field);
    if (usual < 0) return false;
    if (!ICPATCH_LIKELY_((is_field ? ICPATCH_PEEK_(field_guard) : ICPATCH_PEEK_(other_guard)) == it->guard))
        return false;
    if (ICPATCH_KIND_IN_(ICPATCH_PAIRS_) && !ICPATCH_LIKELY_(ICPATCH_PEEK_(field_guard) == it->value))
        return false;
    it->op = (unsigned)usual ^ (is_field || ICPATCH_KIND_IN_(ICPATCH_KEYED_) ? 0 : ICPATCH_PEEK_(sort));
    it->slot = ICPATCH_PEEK_(slot), it->tag = ICPATCH_PEEK_(tag);
    if (!is_field || ICPATCH_KIND_IN_(ICPATCH_VARIABLES_)) it->target = it->word = ICPATCH_PEEK_(word);
    if (ICPATCH_KIND_IN_(ICPATCH_CALLS_))
        it->word = it->kind == ICPATCH_PAIR_CALL ? 0 : ICPATCH_PEEK_(field_guard);
    return true;
}

ICPATCH_INLINE_ uint64_t icpatch_no_map_(const icpatch_layout *layout) {
    if (layout->no_map || layout->maps_are_nonzero) return layout->no_map;
    return layout->map_bytes == 4 ? UINT32_MAX : UINT64_MAX;
}

// Finds what a guard would have to be, unless no cell can serve this receiver.
ICPATCH_INLINE_ bool icpatch_subject_(icpatch_try_ *it) {
    const icpatch_layout *layout = it->host->layout;
    uint64_t receiver = it->receiver;
    size_t set;
    if (ICPATCH_KIND_IN_(ICPATCH_VARIABLES_ | 1 << ICPATCH_GLOBAL_CALL)) {
        it->map = icpatch_no_map_(layout);
        return (it->guard = 1) != 0;
    }
    if (ICPATCH_KIND_IN_(ICPATCH_WORDS_))
        return ICPATCH_LIKELY_(it->guard = (it->map = receiver) ^ icpatch_no_map_(layout));
    if (ICPATCH_LIKELY_((receiver & layout->tag_mask) == layout->tag_bits &&
                        (receiver || !layout->nonzero))) {
        it->object = receiver - layout->tag_bits;
        it->map = icpatch_read_(it->host, it->object, layout->map_offset, layout->map_bytes);
        it->guard = it->map ^ icpatch_no_map_(layout);
        return true;
    }
    for (set = 0; set < layout->immediate_count; set++) {
        const icpatch_immediate *values = &layout->immediates[set];
        it->guard = (it->map = values->map) ^ icpatch_no_map_(layout);
        if (values->mask ? (receiver & values->mask) == values->bits
                         : values->first <= receiver && receiver <= values->last)
            return true;
    }
    return false;
}

// An in-object field among the row's packed words, each of which is `map << 16 | offset`.
ICPATCH_INLINE_ bool icpatch_try_packed_(icpatch_try_ *it, const icpatch_row_ *row) {
    const icpatch_host *host = it->host;
    const icpatch_u64_ *words = (const icpatch_u64_ *)(uintptr_t)row->fields.start;
    uint64_t none = icpatch_no_map_(host->layout), place, first, second;
    if (!ICPATCH_KIND_IN_(ICPATCH_NAMED_) || host->layout->only_out_of_line) return false;
    // An empty word has the map that nothing has, so that has to fit.
    if ((uint64_t)((int64_t)(none << 16) >> 16) != none) return false;
    place = it->map * row->fields.factor >> row->fields.shift;
    first = ICPATCH_LOAD_(&words[place]), second = ICPATCH_LOAD_(&words[place ^ 1]);
    // Which of the two it is cannot be predicted, so keep the compiler from branching on that.
    ICPATCH_IN_REGISTER_(second);
    first = (uint64_t)((int64_t)first >> 16) == it->map ? first : second;
    ICPATCH_IN_REGISTER_(first);
    if (!ICPATCH_LIKELY_((uint64_t)((int64_t)first >> 16) == it->map)) return false;
    it->tag = 0, it->slot = (uint16_t)first;
    return true;
}

// The record that is in the receiver's place in the row.
ICPATCH_INLINE_ bool icpatch_try_record_(icpatch_try_ *it, const icpatch_row_ *row) {
    const icpatch_host *host = it->host;
    bool is_pair = ICPATCH_KIND_IN_(ICPATCH_PAIRS_);
    uint64_t word = it->map ^ (is_pair ? it->value * 0xd6e8feb86659fd93u : 0) ^ row->records.seed;
    const icpatch_record_ *const *places = (const icpatch_record_ *const *)(uintptr_t)row->records.start;
    const icpatch_record_ *record = ICPATCH_LOAD_(&places[word * row->records.factor >> row->records.shift]);
    if (!ICPATCH_LIKELY_(record->map == it->map) || !ICPATCH_LIKELY_(record->name == row->name))
        return false;
    if (is_pair && !ICPATCH_LIKELY_(record->second == it->value)) return false;
    if (!ICPATCH_LIKELY_(record->second_guard == 0)) {
        // Bit 0 says that the word is in the receiver, and bit 1 that it is wide.
        uint64_t at = record->at + (record->second_guard & 1 ? it->object : 0);
        if ((icpatch_read_(host, at, 0, record->second_guard & 2 ? 8 : 4) & record->mask) != record->value)
            return false;
    }
    it->op = record->op, it->tag = record->tag;
    it->slot = record->slot, it->word = record->word, it->target = record->target;
    return true;
}

ICPATCH_INLINE_ bool icpatch_hit_(icpatch_try_ *it, icpatch_action likely) {
    const icpatch_host *host = it->host;
    const icpatch_cell *cell = it->cell;
    bool is_field_likely = likely == ICPATCH_FIELD;
    unsigned usual = (unsigned)icpatch_usual_op_(it, is_field_likely);
    if (likely == ICPATCH_INHERITED) usual = ICPATCH_OP_INHERITED_ + host->layout->only_out_of_line;
    if ((host->shared && !ICPATCH_HAS_ATOMICS_) || !icpatch_subject_(it)) return false;
    if (ICPATCH_LIKELY_(icpatch_try_guard_(it, is_field_likely))) {
        if (ICPATCH_LIKELY_(it->op == usual)) return icpatch_do_(it, usual);
    } else if (ICPATCH_PEEK_(sort) == ICPATCH_POINTS_TO_ROW_) {
        const icpatch_row_ *row = (const icpatch_row_ *)(uintptr_t)ICPATCH_PEEK_(word);
        if (is_field_likely && ICPATCH_LIKELY_(icpatch_try_packed_(it, row)))
            return icpatch_do_(it, ICPATCH_OP_IN_OBJECT_);
        if (!icpatch_try_record_(it, row)) return false;
    } else {
        if (!icpatch_try_guard_(it, !is_field_likely)) return false;
        usual = (unsigned)icpatch_usual_op_(it, !is_field_likely);
        if (ICPATCH_LIKELY_(it->op == usual)) return icpatch_do_(it, usual);
    }
    return icpatch_do_(it, it->op);
}

// `icpatch_try_run`, or null. It is an argument so that only a program which tries cells links it.
typedef icpatch_answer icpatch_try_run_(icpatch_cache *, icpatch_cell *, icpatch_kind, uint64_t, uint64_t,
                                        uint64_t, icpatch_missed *);

ICPATCH_INLINE_ icpatch_answer icpatch_reach_(const icpatch_host *host, icpatch_cache *cache,
                                              icpatch_cell *cell, icpatch_kind kind,
                                              icpatch_action likely, uint64_t receiver, uint64_t name,
                                              uint64_t value, icpatch_try_run_ *try_run, icpatch_missed *missed) {
    icpatch_try_ it = {host, cache, NULL, kind, try_run != NULL, receiver, name, value, 0, 0, 0,
                       0,    0,     0,    0,    0,             {0, 0, ICPATCH_OK, 0, 0}};
    // Or else GCC works the cell's address out twice: for the test, and for the call.
    ICPATCH_IN_REGISTER_(cell);
    it.cell = cell;
    if (!ICPATCH_TESTS_INLINE_ || !ICPATCH_LIKELY_(icpatch_hit_(&it, likely))) {
        // Copied field by field, so that a hit's answer stays in registers.
        icpatch_answer slow = try_run ? try_run(cache, cell, kind, receiver, name, value, missed)
                                      : icpatch_run(cache, cell, kind, receiver, name, value);
        it.answer.value = slow.value;
        it.answer.callee = slow.callee;
        it.answer.status = slow.status;
        it.answer.action = slow.action;
        it.answer.tag = slow.tag;
    }
    return it.answer;
}

#define ICPATCH_ACCESS_(host, cache, cell, kind, likely, receiver, name, value) \
    icpatch_reach_(host, cache, cell, kind, likely, receiver, name, value, NULL, NULL)
#define ICPATCH_CELL_ const icpatch_host *host, icpatch_cache *cache, icpatch_cell *cell

// `receiver.name`, which is likely to be a field.
ICPATCH_INLINE_ icpatch_answer icpatch_load(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_LOAD, ICPATCH_FIELD, receiver, name, 0);
}

// The same kind as `icpatch_load`, where a method or another constant is likely.
ICPATCH_INLINE_ icpatch_answer icpatch_load_method(ICPATCH_CELL_, uint64_t receiver,
                                                   uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_LOAD, ICPATCH_CONSTANT, receiver, name, 0);
}

// The same again, where a prototype's field is likely.
ICPATCH_INLINE_ icpatch_answer icpatch_load_inherited(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_LOAD, ICPATCH_INHERITED, receiver, name, 0);
}

// `receiver.name = value`, where the receiver is likely to have that property.
ICPATCH_INLINE_ icpatch_answer icpatch_store(ICPATCH_CELL_, uint64_t receiver, uint64_t name,
                                             uint64_t value) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_STORE, ICPATCH_FIELD, receiver, name, value);
}

// The same kind as `icpatch_store`, where it is likely to add the property.
ICPATCH_INLINE_ icpatch_answer icpatch_store_new(ICPATCH_CELL_, uint64_t receiver, uint64_t name,
                                                 uint64_t value) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_STORE, ICPATCH_TRANSITION, receiver, name, value);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_load(ICPATCH_CELL_, uint64_t receiver, uint64_t key) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_KEYED_LOAD, ICPATCH_FIELD, receiver, key, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_store(ICPATCH_CELL_, uint64_t receiver, uint64_t key,
                                                   uint64_t value) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_KEYED_STORE, ICPATCH_APPEND, receiver, key, value);
}

ICPATCH_INLINE_ icpatch_answer icpatch_address(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_ADDRESS, ICPATCH_FIELD, receiver, name, 0);
}

// The same kind as `icpatch_address`, where a prototype's field is likely.
ICPATCH_INLINE_ icpatch_answer icpatch_inherited_address(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_ADDRESS, ICPATCH_INHERITED, receiver, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_write_address(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_WRITE_ADDRESS, ICPATCH_FIELD, receiver, name, 0);
}

// The same kind as `icpatch_write_address`, where it is likely to add the property.
ICPATCH_INLINE_ icpatch_answer icpatch_write_address_new(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_WRITE_ADDRESS, ICPATCH_TRANSITION, receiver, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_write_address(ICPATCH_CELL_, uint64_t receiver, uint64_t key) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_KEYED_WRITE_ADDRESS, ICPATCH_APPEND, receiver, key, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_keyed_address(ICPATCH_CELL_, uint64_t receiver,
                                                     uint64_t key) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_KEYED_ADDRESS, ICPATCH_FIELD, receiver, key, 0);
}

// Finds the target of `receiver.name(...)`, for the VM to call.
ICPATCH_INLINE_ icpatch_answer icpatch_call(ICPATCH_CELL_, uint64_t receiver, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_CALL, ICPATCH_TARGET, receiver, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_word_load(ICPATCH_CELL_, uint64_t word, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_WORD_LOAD, ICPATCH_CONSTANT, word, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_word_call(ICPATCH_CELL_, uint64_t word, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_WORD_CALL, ICPATCH_TARGET, word, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_pair_load(ICPATCH_CELL_, uint64_t first, uint64_t second,
                                                 uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_PAIR_LOAD, ICPATCH_CONSTANT, first, name, second);
}

ICPATCH_INLINE_ icpatch_answer icpatch_pair_call(ICPATCH_CELL_, uint64_t first, uint64_t second,
                                                 uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_PAIR_CALL, ICPATCH_TARGET, first, name, second);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global(ICPATCH_CELL_, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_GLOBAL, ICPATCH_CONSTANT, 0, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global_address(ICPATCH_CELL_, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_GLOBAL_ADDRESS, ICPATCH_FIELD, 0, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global_write_address(ICPATCH_CELL_, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_GLOBAL_WRITE_ADDRESS, ICPATCH_FIELD, 0, name, 0);
}

ICPATCH_INLINE_ icpatch_answer icpatch_global_call(ICPATCH_CELL_, uint64_t name) {
    return ICPATCH_ACCESS_(host, cache, cell, ICPATCH_GLOBAL_CALL, ICPATCH_TARGET, 0, name, 0);
}

// Tries a cell of any `kind`, for a VM that has its own slow path. The operands are as for `icpatch_run`.
// It calls neither `lookup`, `perform`, `resolve` nor `call`. The answer's `action` says what to do next:
//
// - `ICPATCH_UNCACHED`: nothing has changed, so do the whole access. If `missed->wants_case`, give its case
//   to `icpatch_offer_missed`.
// - `ICPATCH_ACCESSOR`: call the getter or the setter whose word is the answer's `value`.
// - Any other: the access is done.
ICPATCH_INLINE_ icpatch_answer icpatch_try(ICPATCH_CELL_, icpatch_kind kind, uint64_t receiver, uint64_t name,
                                           uint64_t value_or_second, icpatch_missed *missed) {
    if ((unsigned)kind > ICPATCH_GLOBAL_WRITE_ADDRESS || kind == ICPATCH_INVALIDATION_POINT)
        return icpatch_try_run(cache, cell, kind, receiver, name, value_or_second, missed);
    return icpatch_reach_(host, cache, cell, kind, ICPATCH_FIELD, receiver, name, value_or_second,
                          icpatch_try_run, missed);
}

#endif // ICPATCH_H
