// A hash table from integers to pointers. Start one as `Table table = {.arena = arena}`.
#ifndef TKC_CHECK_TABLE_H
#define TKC_CHECK_TABLE_H

#include "runtime/base/arena.h"

#include <stdint.h>

typedef struct {
  Arena *arena;
  struct TableEntry *entries;
  int count, capacity;
} Table;

// A missing key gives null.
void *table_get(const Table *table, uint32_t key);
void table_put(Table *table, uint32_t key, void *value);

#endif
