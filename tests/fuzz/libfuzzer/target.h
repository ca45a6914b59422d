// What the libFuzzer targets share.
#ifndef TKC_FUZZ_TARGET_H
#define TKC_FUZZ_TARGET_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// A broken promise is a finding, as a crash is.
#define EXPECT(condition, detail)                                                                  \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "%s:%d: not so: %s\n%s\n", __FILE__, __LINE__, #condition, detail);          \
      abort();                                                                                     \
    }                                                                                              \
  } while (0)

#endif
