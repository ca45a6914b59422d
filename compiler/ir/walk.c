#include "compiler/ir/walk.h"

struct ExprMapEntry {
  const Expr *key;
  const void *value;
};

static struct ExprMapEntry *find_entry(const ExprMap *map, const Expr *key) {
  for (uint32_t at = (uint32_t)key->id * 2654435761U;; at++) {
    struct ExprMapEntry *entry = &map->entries[at & (uint32_t)(map->capacity - 1)];
    if (!entry->key || entry->key == key) return entry;
  }
}

const void *map_get(const ExprMap *map, const Expr *key) {
  return map->count ? find_entry(map, key)->value : NULL;
}

static void grow(ExprMap *map) {
  ExprMap old = *map;
  map->capacity = old.capacity ? 4 * old.capacity : 16;
  map->entries = NEW_ARRAY(map->arena, struct ExprMapEntry, map->capacity);
  for (int i = 0; i < old.capacity; i++)
    if (old.entries[i].key) *find_entry(map, old.entries[i].key) = old.entries[i];
}

// Says whether the key is new.
static bool put(ExprMap *map, const Expr *key, const void *value) {
  if (4 * map->count >= 3 * map->capacity) grow(map);
  struct ExprMapEntry *entry = find_entry(map, key);
  bool is_new = !entry->key;
  map->count += is_new;
  *entry = (struct ExprMapEntry){key, value};
  return is_new;
}

void map_put(ExprMap *map, const Expr *key, const void *value) { put(map, key, value); }

// The operand that a walk takes `step`th, or null after the last.
static const Expr *walked_operand(const Expr *expr, int step) {
  if (expr->op == OP_INDEX) return NULL;
  if (!is_reduction(expr)) return step < expr->count ? expr->args[step] : NULL;
  if (step < 2) return reduction_index(expr)->args[step];
  return step == 2 ? reduction_body(expr) : NULL;
}

typedef struct {
  const Expr *expr;
  int step;
} Visit;

ExprList walk_all(Arena *arena, const Expr *const *roots, int count, Enter *enter,
                  const void *context) {
  if (count == 1 && roots[0] && !walked_operand(roots[0], 0))
    return (ExprList){COPY_ARRAY(arena, roots, 1), 1, 1};
  // Most walks are short, and fresh pages of the arena would cost more than they do.
  struct ExprMapEntry few[256] = {0};
  ExprMap seen = {.arena = arena, .entries = few, .capacity = COUNT_OF(few)};
  const Expr *first[128];
  ExprList order = {first, 0, COUNT_OF(first)};
  Visit shallow[64];
  LIST(Visit) path = {shallow, 0, COUNT_OF(shallow)};
  for (int i = 0; i < count; i++) {
    const Expr *next = roots[i];
    while (next || path.count) {
      if (next && put(&seen, next, next)) {
        if (next->count && (!enter || enter(next, context)))
          PUSH(arena, path, (Visit){next, 0});
        else
          PUSH(arena, order, next);
      }
      if (!path.count) break;
      Visit *top = &path.items[path.count - 1];
      next = walked_operand(top->expr, top->step++);
      if (!next) PUSH(arena, order, path.items[--path.count].expr);
    }
  }
  return (ExprList){COPY_ARRAY(arena, order.items, order.count), order.count, order.count};
}

bool outside_reductions(const Expr *expr, const void *context) {
  (void)context;
  return !is_reduction(expr);
}

bool list_holds(const ExprList *list, const Expr *expr) {
  FOR_EACH (item, *list)
    if (*item == expr) return true;
  return false;
}

bool are_same_lists(ExprList a, ExprList b) {
  if (a.count != b.count) return false;
  for (int i = 0; i < a.count; i++)
    if (a.items[i] != b.items[i]) return false;
  return true;
}
