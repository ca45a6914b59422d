// From CUDA C to C++ that the host compiles against device.h.
#ifndef TKC_SHIM_TRANSLATE_H
#define TKC_SHIM_TRANSLATE_H

#include <stdio.h>

// Changes `source` as it goes.
void translate(FILE *out, char *source);

#endif
