// The disk cache: one checksummed file for each key. It only ever saves time, so reading and
// writing cannot fail: a missing, damaged or unwritable entry is a miss.
#ifndef TKC_RUNTIME_CACHE_H
#define TKC_RUNTIME_CACHE_H

#include "runtime/bytes.h"
#include "runtime/hash.h"

#include <limits.h>
#include <stdbool.h>

typedef enum {
  CACHE_CUBIN,
  CACHE_NOTE,
  // These cannot be rebuilt, so they stay until the cache is cleared.
  CACHE_TUNING,
  CACHE_TUNING_1, // a record of version 1
  CACHE_MIGRATED, // empty, and under the key of such a record
  CACHE_KINDS
} CacheKind;

bool cache_read(CacheKind kind, Hash key, Bytes *contents);

bool cache_holds_any(CacheKind kind);

// Whether the entry was written.
bool cache_write(CacheKind kind, Hash key, const void *contents, size_t size);

typedef struct {
  char directory[PATH_MAX];
  uint64_t cubins, bytes, byte_limit;
  uint64_t tunings, old_tunings; // the second are of version 1, and not migrated
} CacheUse;

tk_status cache_describe(CacheUse *use);

// Removes the cache's own files, and no others.
tk_status cache_clear(void);

#endif
