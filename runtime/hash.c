#include "runtime/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

Hash hash_bytes(Hash hash, const void *bytes, size_t size) {
  XXH128_hash_t both[] = {{hash.low, hash.high}, XXH3_128bits(bytes, size)};
  XXH128_hash_t folded = XXH3_128bits(both, sizeof both);
  return (Hash){folded.low64, folded.high64};
}

Hash hash_string(Hash hash, const char *string) {
  return hash_bytes(hash, string ? string : "", string ? strlen(string) : 0);
}

uint64_t hash_key(const void *bytes, size_t size) { return XXH3_64bits(bytes, size); }
