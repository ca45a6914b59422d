#include "compiler/check/table.h"

#include <stdbool.h>

struct TableEntry {
  uint32_t key;
  bool used;
  void *value;
};

static struct TableEntry *entry_for(const Table *table, uint32_t key) {
  uint64_t at = key * 0x9e3779b97f4a7c15U >> 32, mask = (uint64_t)table->capacity - 1;
  while (table->entries[at & mask].used && table->entries[at & mask].key != key) at++;
  return &table->entries[at & mask];
}

void *table_get(const Table *table, uint32_t key) {
  return table->count ? entry_for(table, key)->value : NULL;
}

static void enlarge(Table *table) {
  const struct TableEntry *old = table->entries;
  int old_capacity = table->capacity;
  table->capacity = old_capacity ? 2 * old_capacity : 16;
  table->entries = NEW_ARRAY(table->arena, struct TableEntry, table->capacity);
  for (int i = 0; i < old_capacity; i++)
    if (old[i].used) *entry_for(table, old[i].key) = old[i];
}

void table_put(Table *table, uint32_t key, void *value) {
  if (4 * table->count >= 3 * table->capacity) enlarge(table);
  struct TableEntry *entry = entry_for(table, key);
  table->count += !entry->used;
  *entry = (struct TableEntry){key, true, value};
}
