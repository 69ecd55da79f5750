// Turns the built-in programs, which it trusts, into bytecode. A program is words in postfix order:
//
//     class NAME PARENT        def CLASS NAME ... ;       run ... ;     (a parent of `-` is none)
//
//     7  $1  >1     a number; push a local; pop into one. $0 is the receiver, and arguments follow
//     @Point        a new object
//     .x  =x        load a field; store one, from the object and the value
//     2:add         call a method with 2 arguments
//     + - * & < >>  arithmetic
//     [ A ? B ]     while A do B            ( A )     if the popped value is not 0, do A
//     ^  drop  print  rounds       return; pop; pop and print; push the command line's count

// clang-format off
#define OPCODES(X) X(PUSH) X(LOCAL) X(SET_LOCAL) X(NEW) X(LOAD) X(STORE) X(CALL) X(ADD) X(SUBTRACT) \
    X(MULTIPLY) X(AND) X(LESS) X(SHIFT) X(RETURN) X(DROP) X(PRINT) X(JUMP) X(JUMP_IF_ZERO)
#define ENUMERATE(name) name,
enum { OPCODES(ENUMERATE) };
// clang-format on

typedef struct {
    uint8_t opcode, count;
    uint16_t site;
    int32_t operand;
} Instruction;

// A method is the address of its first instruction, and the one before counts its locals.
static Instruction code[2048], *code_end = code;
static Site sites[512];
static uint16_t sites_used;
static Class *classes[256];
static int32_t rounds;

static Instruction *emit(uint8_t opcode, int32_t operand) {
    bool has_site = opcode == LOAD || opcode == STORE || opcode == CALL;
    *code_end = (Instruction){opcode, 0, has_site ? sites_used++ : 0, operand};
    return code_end++;
}

static char *next_word(void) {
    return strtok(NULL, " \n");
}

static Instruction *compile(void) {
    static const char *const plain[] = {"+", "-", "*", "&", "<", ">>", "^", "drop", "print"};
    Instruction *head = emit(PUSH, 0), *open[16], **top = open;
    for (char *word, *rest; *(word = next_word()) != ';';) {
        int at = 0, number = strtol(word + (*word == '$' || *word == '>'), &rest, 10);
        while (ADD + at <= PRINT && strcmp(word, plain[at])) at++;
        if (ADD + at <= PRINT) emit(ADD + at, 0);
        else if (*word == '$' || *word == '>') {
            emit(*word == '$' ? LOCAL : SET_LOCAL, number);
            if (number > head->count) head->count = number;
        } else if (*word == '@') emit(NEW, intern(word + 1));
        else if (*word == '.' || *word == '=') emit(*word == '.' ? LOAD : STORE, intern(word + 1));
        else if (*rest == ':') emit(CALL, intern(rest + 1))->count = number;
        else if (*word == '[') *top++ = code_end;
        else if (*word == '?' || *word == '(') *top++ = emit(JUMP_IF_ZERO, 0);
        else if (*word == ']' || *word == ')') {
            Instruction *exit = *--top;
            if (*word == ']') emit(JUMP, *--top - code_end);
            exit->operand = code_end - exit;
        } else emit(PUSH, strcmp(word, "rounds") ? number : rounds);
    }
    emit(LOCAL, 0), emit(RETURN, 0);
    return head + 1;
}
