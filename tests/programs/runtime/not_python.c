/* Exports what tells memleak that a process has a Python that it does not know. */
#include <stdio.h>

long PyType_Type[64], PyCode_Type[64], PyUnicode_Type[64], _PyRuntime[64];
void _PyEval_EvalFrameDefault(void) {}
#ifdef NO_GIL
const unsigned long Py_Version = 0x030e00f0;
void _Py_MergeZeroLocalRefcount(void) {}
#else
const unsigned long Py_Version = 0x036300f0;
#endif

int main(void) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) {}
    return 0;
}
