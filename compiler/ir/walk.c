#include "compiler/ir/walk.h"

#include <string.h>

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

void map_put(ExprMap *map, const Expr *key, const void *value) {
  if (4 * map->count >= 3 * map->capacity) grow(map);
  struct ExprMapEntry *entry = find_entry(map, key);
  map->count += !entry->key;
  *entry = (struct ExprMapEntry){key, value};
}

// The operand that a walk takes `step`th, or null after the last.
static const Expr *walked_operand(const Expr *expr, int step) {
  if (expr->op == OP_INDEX) return NULL;
  if (!is_reduction(expr)) return step < expr->count ? expr->args[step] : NULL;
  if (step < 2) return reduction_index(expr)->args[step];
  return step <= expr->count ? expr->args[step - 1] : NULL;
}

typedef struct {
  const Expr *expr;
  int step;
} WalkVisit;

// A walk's working memory is one loan, since the planner makes far more walks than it keeps.
typedef struct {
  int capacity, seen_count, order_count, depth; // the three arrays are half full at most
  const Expr **seen, **order;
  WalkVisit *path;
} Walk;

static size_t loan_bytes(int capacity) { return (size_t)capacity * 4 * sizeof(const Expr *); }

// Says whether the node is new.
static bool see(Walk *walk, const Expr *expr) {
  for (uint32_t at = (uint32_t)expr->id * 2654435761U;; at++) {
    const Expr **slot = &walk->seen[at & (uint32_t)(walk->capacity - 1)];
    if (*slot == expr) return false;
    if (*slot) continue;
    *slot = expr;
    walk->seen_count++;
    return true;
  }
}

static Walk start_walk(Arena *arena, int capacity) {
  const Expr **loan = arena_lend(arena, loan_bytes(capacity));
  memset(loan, 0, (size_t)capacity * sizeof *loan);
  return (Walk){capacity, .seen = loan, .order = loan + capacity,
                .path = (WalkVisit *)(loan + 2 * (size_t)capacity)};
}

static void make_room(Arena *arena, Walk *walk) {
  Walk larger = start_walk(arena, 4 * walk->capacity);
  for (int i = 0; i < walk->order_count; i++)
    see(&larger, larger.order[larger.order_count++] = walk->order[i]);
  for (int i = 0; i < walk->depth; i++) {
    larger.path[larger.depth++] = walk->path[i];
    see(&larger, walk->path[i].expr);
  }
  arena_take_back(arena, walk->seen, loan_bytes(walk->capacity));
  *walk = larger;
}

ExprList walk_all(Arena *arena, const Expr *const *roots, int count, Enter *enter,
                  const void *context) {
  if (count == 1 && roots[0] && !walked_operand(roots[0], 0))
    return (ExprList){COPY_ARRAY(arena, roots, 1), 1, 1};
  Walk walk = start_walk(arena, 128);
  for (int i = 0; i < count; i++) {
    const Expr *next = roots[i];
    while (next || walk.depth) {
      if (2 * walk.seen_count >= walk.capacity) make_room(arena, &walk);
      if (next && see(&walk, next)) {
        if (next->count && (!enter || enter(next, context)))
          walk.path[walk.depth++] = (WalkVisit){next, 0};
        else
          walk.order[walk.order_count++] = next;
      }
      if (!walk.depth) break;
      WalkVisit *top = &walk.path[walk.depth - 1];
      next = walked_operand(top->expr, top->step++);
      if (!next) walk.order[walk.order_count++] = walk.path[--walk.depth].expr;
    }
  }
  const Expr **order = COPY_ARRAY(arena, walk.order, walk.order_count);
  arena_take_back(arena, walk.seen, loan_bytes(walk.capacity));
  return (ExprList){order, walk.order_count, walk.order_count};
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
