// The disk cache: one checksummed file for each key. It only ever saves time, so reading and
// writing cannot fail: a missing, damaged or unwritable entry is a miss.
#ifndef TKC_RUNTIME_CACHE_H
#define TKC_RUNTIME_CACHE_H

#include "runtime/bytes.h"
#include "runtime/hash.h"

#include <limits.h>
#include <stdbool.h>

typedef enum { CACHE_CUBIN, CACHE_NOTE, CACHE_TUNING } CacheKind;

bool cache_read(CacheKind kind, Hash key, Bytes *contents);

// Whether the entry was written.
bool cache_write(CacheKind kind, Hash key, const void *contents, size_t size);

typedef struct {
  char directory[PATH_MAX];
  uint64_t cubins, bytes, byte_limit;
} CacheUse;

tk_status cache_describe(CacheUse *use);

// Removes the cache's own files, and no others.
tk_status cache_clear(void);

#endif
