// 128-bit xxHash. Each call folds more into a hash, which starts zeroed.
#ifndef TKC_RUNTIME_HASH_H
#define TKC_RUNTIME_HASH_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
  uint64_t low, high;
} Hash;

Hash hash_bytes(Hash hash, const void *bytes, size_t size);

// Null counts as "".
Hash hash_string(Hash hash, const char *string);

// A quick 64 bits, for tables.
uint64_t hash_key(const void *bytes, size_t size);

#endif
