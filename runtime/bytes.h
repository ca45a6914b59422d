// Bytes on the heap, which their holder frees. A NUL follows them, so text is a C string.
#ifndef TKC_RUNTIME_BYTES_H
#define TKC_RUNTIME_BYTES_H

#include "runtime/call.h"

#include <stdlib.h>

typedef struct {
  char *data;
  size_t size;
} Bytes;

static inline tk_status bytes_make(size_t size, Bytes *bytes) {
  *bytes = (Bytes){calloc(size + 1, 1), size};
  return bytes->data ? TK_OK : out_of_host_memory();
}

#endif
