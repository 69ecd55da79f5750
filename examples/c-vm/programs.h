// The programs. Each prints a checksum, and a round of each is about a thousand objects' work.

typedef struct {
    const char *name, *source;
} Program;

// clang-format off

// `RUN_LIST(pick, work)` links 1,024 objects, each made by `pick` from its number $3 and a random
// number $4. Then it adds up `work` for each object $2, in every round.
#define RUN_LIST(pick, work)                                                                       \
    "run 0 >1 [ $3 1024 < ? $5 1103515245 * 12345 + 2147483647 & >5 $5 16 >> >4 "                   \
    pick " >2 $2 $1 =next $2 >1 $3 1 + >3 ] "                                                      \
    "[ $6 rounds < ? $1 >2 1024 >3 [ $3 ? " work " $7 + 16777215 & >7 $2 .next >2 $3 1 - >3 ] "    \
    "$6 1 + >6 ] $7 print ;"

// Eight figures. The later ones inherit, and their fields lie in different places.
#define FIGURES                                                                                    \
    "class Figure - class F0 Figure class F1 Figure class F2 F0 class F3 F1 "                      \
    "class F4 Figure class F5 F4 class F6 F2 class F7 F3 "                                         \
    "def Figure init $0 $1 =w $0 $1 7 & =h ; def Figure area $0 .w $0 .h * ^ ; "                   \
    "def Figure score $0 $0 .w 1 + 1023 & =w $0 0:area $0 .h + ^ ; "                               \
    "def F1 init $0 $1 7 & =h $0 $1 =w ; def F1 area $0 .w $0 .h * 1 >> ^ ; "                      \
    "def F2 init $0 1 =depth $0 $1 =w $0 3 =h ; def F4 area $0 .w $0 .w * ^ ; "                    \
    "def F5 init $0 0 =x $0 0 =y $0 $1 =w $0 $1 =h ; "                                             \
    "def Figure pick 3 $1 < ( 5 $1 < ( $1 1 & ( @F7 ^ ) @F6 ^ ) $1 1 & ( @F5 ^ ) @F4 ^ ) "         \
    "    1 $1 < ( $1 1 & ( @F3 ^ ) @F2 ^ ) $1 ( @F1 ^ ) @F0 ^ ; "
#define SCORE_FIGURES(which) FIGURES RUN_LIST("@Figure " which " 1:pick $3 1:init", "$2 0:score")

static const Program PROGRAMS[] = {
    // Monomorphic.
    {"fields",
     "class Particle - def Particle init $0 $1 =x $0 0 =y $0 3 =dx $0 $1 15 & =dy ; "
     RUN_LIST("@Particle $3 1:init",
              "$2 $2 .x $2 .dx + 65535 & =x $2 $2 .y $2 .dy + 65535 & =y $2 .x $2 .y +")},
    {"methods", SCORE_FIGURES("2")},
    {"trees",
     "class Node - "
     "def Node grow $0 $1 =depth $1 ( $0 @Node $1 1 - 1:grow =left $0 @Node $1 1 - 1:grow =right $0 ^ ) "
     "    $0 0 =left $0 0 =right ; "
     "def Node count $0 .depth ( $0 .left 0:count $0 .right 0:count + 1 + ^ ) 1 ^ ; "
     "run @Node 9 1:grow >3 [ $1 rounds < ? @Node 9 1:grow 0:count $2 + >2 $1 1 + >1 ] "
     "    $2 $3 0:count + print ;"},
    // Polymorphic: two, four and eight classes in random order, and four in runs of 64.
    {"two", SCORE_FIGURES("$4 1 &")},
    {"four", SCORE_FIGURES("$4 3 &")},
    {"eight", SCORE_FIGURES("$4 7 &")},
    {"runs", SCORE_FIGURES("$3 6 >> 3 &")},
    // What a cache must notice: an override, shapes that die and whose memory is reused, and errors.
    {"changes",
     "class A - class B A class Main - def A value 1 ^ ; "
     "def Main sum [ $2 9 < ? $1 0:value $3 + >3 $2 1 + >2 ] $3 ^ ; "
     "def Main x $1 .x ^ ; def Main churn [ $1 70000 < ? @Main drop $1 1 + >1 ] ; "
     "run @Main @B 1:sum print ; def B value 2 ^ ; run @Main @B 1:sum print ; "
     "run [ $1 20 < ? @A >2 $1 1 & ( $2 5 =y ) $2 $1 =x "
     "    @Main $2 1:x @Main $2 1:x + @Main $2 1:x + $3 + >3 0 >2 @Main 0:churn drop $1 1 + >1 ] $3 print ; "
     "run @Main @B 1:x print ; run @Main 7 1:x print ; run @Main @Main 1:sum print ; "
     "run @Main @B 1:sum print ;"},
    {NULL, NULL},
};
