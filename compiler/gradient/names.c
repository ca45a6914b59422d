#include "compiler/gradient/names.h"

#include "runtime/base/text.h"
#include "runtime/hash.h"

#include <string.h>

// Two names with one key would only cost the second a number.
uint32_t name_key(const char *name) { return (uint32_t)hash_key(name, strlen(name)); }

bool is_taken(const TakenNames *names, const char *name) {
  return table_get(&names->taken, name_key(name));
}

const char *take_name(TakenNames *names, const char *wanted) {
  Arena *arena = names->taken.arena;
  int *repeats = table_get(&names->taken, name_key(wanted));
  const char *name = wanted;
  while (is_taken(names, name)) name = arena_printf(arena, "%s_%d", wanted, ++*repeats + 1);
  table_put(&names->taken, name_key(name), NEW(arena, int));
  return name;
}
