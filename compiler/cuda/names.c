#include "compiler/cuda/names.h"

#include "runtime/base/text.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

// Sorted, with a space after each. One string needs no relocation when the library loads.
static const char reserved[] =
#include "compiler/cuda/reserved.inc"
    ;

typedef struct CudaName CudaName;
struct CudaName {
  const char *text;
  bool expected, in_use;
  int tried;      // manglings of this name that are known to be unavailable
  CudaName *stem; // if it is in use as a mangling: of which name, and the how manyth
  int attempt;
};

struct Names {
  Arena *arena;
  CudaName **table;
  int count, capacity;
};

static bool is_listed(const char *name) {
  size_t length = strlen(name);
  const char *low = reserved, *high = reserved + sizeof reserved - 1;
  while (low < high) {
    const char *word = low + (high - low) / 2;
    while (word > low && word[-1] != ' ') word--;
    int order = strncmp(name, word, length);
    if (order == 0 && word[length] == ' ') return true;
    if (order <= 0)
      high = word;
    else
      low = strchr(word, ' ') + 1;
  }
  return false;
}

// No suffix makes such a name safe.
static bool has_reserved_prefix(const char *name) {
  if (name[0] == '_') return name[1] == '_' || (name[1] >= 'A' && name[1] <= 'Z');
  return strncmp(name, "tk_", 3) == 0;
}

bool name_is_reserved(const char *name) {
  return has_reserved_prefix(name) || strcmp(name, "tk") == 0 || is_listed(name);
}

static CudaName **find_slot(const Names *names, const char *text) {
  uint32_t hash = 2166136261U;
  for (const char *c = text; *c; c++) hash = (hash ^ (uint8_t)*c) * 16777619U;
  for (;; hash++) {
    CudaName **slot = &names->table[hash & (uint32_t)(names->capacity - 1)];
    if (!*slot || strcmp((*slot)->text, text) == 0) return slot;
  }
}

static void grow(Names *names) {
  Names old = *names;
  names->capacity = old.capacity ? 4 * old.capacity : 64;
  names->table = NEW_ARRAY(names->arena, CudaName *, names->capacity);
  for (int i = 0; i < old.capacity; i++)
    if (old.table[i]) *find_slot(names, old.table[i]->text) = old.table[i];
}

static CudaName *intern(Names *names, const char *text) {
  if (2 * names->count >= names->capacity) grow(names);
  CudaName **slot = find_slot(names, text);
  if (!*slot) {
    *slot = NEW(names->arena, CudaName);
    (*slot)->text = JOIN(names->arena, text);
    names->count++;
  }
  return *slot;
}

// `max` gives max_, max_2, max_3...; a safe name `x` gives x2, x3..., and `x1` gives x1_2, x1_3...
static const char *mangling(Arena *arena, const char *name, int attempt) {
  bool unsafe = name_is_reserved(name);
  bool needs_prefix = name[0] == '_' || has_reserved_prefix(name) || strcmp(name, "tk") == 0;
  const char *prefix = !needs_prefix ? "" : name[0] == '_' ? "v" : "v_";
  if (unsafe && attempt == 0)
    return arena_printf(arena, "%s%s%s", prefix, name, *prefix ? "" : "_");
  bool apart = unsafe || strchr("0123456789", name[strlen(name) - 1]);
  return arena_printf(arena, "%s%s%s%d", prefix, name, apart ? "_" : "", attempt + 2 - unsafe);
}

static bool is_free(const CudaName *name) { return !name->in_use && !name_is_reserved(name->text); }

static const char *claim(CudaName *name) {
  name->in_use = true;
  return name->text;
}

static const char *claim_mangling(Names *names, CudaName *stem) {
  for (;;) {
    int attempt = stem->tried++;
    CudaName *name = intern(names, mangling(names->arena, stem->text, attempt));
    if (name->expected || !is_free(name)) continue;
    name->stem = stem;
    name->attempt = attempt;
    return claim(name);
  }
}

Names *names_create(Arena *arena) {
  Names *names = NEW(arena, Names);
  names->arena = arena;
  return names;
}

void names_expect(Names *names, const char *name) { intern(names, name)->expected = true; }

const char *names_take(Names *names, const char *wanted) {
  CudaName *name = intern(names, wanted);
  return is_free(name) ? claim(name) : claim_mangling(names, name);
}

const char *names_invent(Names *names, const char *wanted) {
  CudaName *name = intern(names, wanted);
  return !name->expected && is_free(name) ? claim(name) : claim_mangling(names, name);
}

void names_release(Names *names, const char *name) {
  CudaName *released = intern(names, name);
  if (released->stem && released->attempt < released->stem->tried)
    released->stem->tried = released->attempt;
  released->stem = NULL;
  released->in_use = false;
}

// The tensor's name loses its underscores, so that the last one in a symbol parts it from the
// kernel's, and no symbol ends as one of PTX's own does, such as NAME_param_0.
const char *launch_symbol(Names *names, const char *kernel, const char *tensor) {
  Text word = {.arena = names->arena};
  for (const char *at = tensor; *at; at++) {
    if (*at == '_' || (!word.length && isdigit((uint8_t)*at))) continue;
    text_printf(&word, "%c", word.length && at[-1] == '_' ? toupper((uint8_t)*at) : *at);
  }
  CudaName *stem =
      intern(names, JOIN(names->arena, "tk_", kernel, "_", word.length ? word.bytes : "t"));
  CudaName *symbol = stem;
  while (symbol->in_use)
    symbol = intern(names, arena_printf(names->arena, "%s%d", stem->text, 2 + stem->tried++));
  return claim(symbol);
}
