// How the VM raises and catches an error: longjmp.c, or exception.cpp.

#ifdef __cplusplus
extern "C" {
#endif

void raise_error(void);

// Runs `body`, and gives whether it raised an error.
bool raises(void (*body)(void));

#ifdef __cplusplus
}
#endif
