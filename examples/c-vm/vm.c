// A small bytecode interpreter. CACHE names the file that gives it `load`, `store` and
// `method_for`.

#include "objects.h"
#include CACHE
#include "heap.h"
#include "compile.h"
#include "programs.h"

static Value stack[4096];

static void run(const Instruction *pc) {
#define LABEL(name) &&name,
    static const void *const labels[] = {OPCODES(LABEL)};
    struct Frame {
        const Instruction *pc;
        Value *locals;
    } frames[256], *frame = frames;
    Value *locals = stack, *top = stack;
    *top++ = INTEGER(0);

#define GO(distance) goto *labels[(pc += (distance))->opcode]
#define NUMBER(value) ((int64_t)(value) >> 1)
#define BINARY(operator) top--, top[-1] = INTEGER((Value)NUMBER(top[-1]) operator NUMBER(*top))
    // clang-format off
ENTER:        while (top <= locals + pc[-1].count) *top++ = INTEGER(0);
              GO(0);
PUSH:         *top++ = INTEGER(pc->operand); GO(1);
LOCAL:        *top++ = locals[pc->operand]; GO(1);
SET_LOCAL:    locals[pc->operand] = *--top; GO(1);
NEW:          *top = new_object(classes[pc->operand], stack, top); top++; GO(1);
LOAD:         top[-1] = load(&sites[pc->site], top[-1], pc->operand); GO(1);
STORE:        top -= 2; store(&sites[pc->site], top[0], pc->operand, top[1]); GO(1);
CALL:         *frame++ = (struct Frame){pc, locals};
              locals = top - 1 - pc->count;
              pc = (const Instruction *)method_for(&sites[pc->site], *locals, pc->operand);
              goto ENTER;
RETURN:       if (frame-- == frames) return;
              *locals = top[-1]; top = locals + 1;
              pc = frame->pc; locals = frame->locals; GO(1);
ADD:          BINARY(+); GO(1);
SUBTRACT:     BINARY(-); GO(1);
MULTIPLY:     BINARY(*); GO(1);
AND:          BINARY(&); GO(1);
SHIFT:        BINARY(>>); GO(1);
LESS:         top--; top[-1] = INTEGER((int64_t)top[-1] < (int64_t)*top); GO(1);
DROP:         top--; GO(1);
PRINT:        printf("%lld\n", (long long)NUMBER(*--top)); GO(1);
JUMP:         GO(pc->operand);
JUMP_IF_ZERO: if (*--top == INTEGER(0)) GO(pc->operand);
              GO(1);
    // clang-format on
}

// An error ends only the `run` that it is in.
static void run_and_catch(const Instruction *start) {
    if (!setjmp(on_error)) run(start);
}

static void interpret(char *source) {
    for (char *word = strtok(source, " \n"); word; word = next_word()) {
        if (!strcmp(word, "class")) {
            Class *class = classes[intern(next_word())] = allocate(sizeof *class);
            class->parent = classes[intern(next_word())];
            class->empty = new_shape(class);
        } else if (!strcmp(word, "def")) {
            Class *class = classes[intern(next_word())];
            Symbol name = intern(next_word());
            put(class->methods, name, (uintptr_t)compile());
            method_changed(name);
        } else {
            run_and_catch(compile());
        }
    }
}

int main(int count, char **arguments) {
    static char source[8192];
    const Program *program = PROGRAMS;
    while (program->name && (count < 2 || strcmp(program->name, arguments[1]))) program++;
    rounds = count > 2 ? atoi(arguments[2]) : 100;
    if (!program->name || rounds < 1) {
        fprintf(stderr, "usage: %s PROGRAM [ROUNDS]\nprograms:", arguments[0]);
        for (program = PROGRAMS; program->name; program++) fprintf(stderr, " %s", program->name);
        return fputc('\n', stderr), 2;
    }
    snprintf(source, sizeof source, "%s", program->source);
    open_cache(sites, sizeof sites / sizeof *sites);
    interpret(source);
    close_cache();
    return 0;
}
