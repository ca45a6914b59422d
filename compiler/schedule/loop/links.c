#include "compiler/schedule/loop/links.h"

#include "compiler/stage/domain.h"
#include "compiler/transform/contract.h"
#include "compiler/transform/cut.h"
#include "compiler/transform/range_checks.h"

enum {
  DEEPEST = 3,        // of cuts out of what has been cut
  BUSY_POINTS = 96,   // of one problem, which keep a large team busy
  MOST_POINTS = 2048, // likewise
  LONG_TERMS = 8,
  COSTLY = 10, // instructions, which are worth a place on chip
};

typedef struct {
  Compilation *c;
  double problems;
  StageList linked;
  TensorList made;
} Linker;

// Whether the scope that `self` stands for has an index that `expr` lacks.
static bool is_repeated(const Rewrite *self, const Expr *expr) {
  Levels open = self->outer ? self->bound | (self->bound - 1) : ~(Levels)0;
  for (Levels left = open & ~expr->needs; left; left &= left - 1) {
    const Expr *index = self->images[__builtin_ctzll(left)];
    if (index && index->op == OP_INDEX && typical_extent(self->ir, index) > 1) return true;
  }
  return false;
}

// The CUDA compiler does not share loads that each have a guard.
static const Expr *cut_gather(Rewrite *self, const Expr *expr) {
  Linker *linker = self->context;
  if (expr->op != OP_READ || !type_is_float(expr->type) || !is_repeated(self, expr) ||
      !is_led_by_data(self->ir->arena, expr->args, expr->count))
    return NULL;
  const Expr *scope[MAX_LEVELS] = {0}, *moved = as_moved(self, expr, scope);
  return cut_out(linker->c, moved, scope, &linker->made);
}

// A few points with long nests of reductions would leave most of a team idle.
static const Expr *cut_inner_reduction(Rewrite *self, const Expr *expr) {
  Linker *linker = self->context;
  if (!self->outer || !is_reduction(expr)) return NULL;
  const Expr *scope[MAX_LEVELS] = {0}, *moved = as_moved(self, expr, scope);
  double points = 1 / linker->problems, terms = 1;
  for (Levels left = moved->uses; left; left &= left - 1)
    points *= typical_extent(self->ir, scope[__builtin_ctzll(left)]);
  for (const Expr *inner = moved; is_reduction(inner); inner = reduction_body(inner))
    terms *= typical_extent(self->ir, reduction_index(inner));
  if (points < BUSY_POINTS || points > MOST_POINTS || terms < LONG_TERMS) return NULL;
  return cut_out(linker->c, moved, scope, &linker->made);
}

static Stage some_stores(Arena *arena, const Stage *statement, bool checks) {
  Stage some = {0};
  FOR_EACH (store, statement->stores)
    if (!store->target == checks) PUSH(arena, some.stores, *store);
  return some;
}

static void link_statement(Linker *linker, const Stage *given, int depth) {
  Compilation *c = linker->c;
  Stage statement = some_stores(c->arena, given, false), reordered;
  Stage checks = some_stores(c->arena, given, true);
  if (checks.stores.count)
    PUSH(c->arena, linker->linked, check_ranges_at_their_ends(c->ir, &checks));
  if (!statement.stores.count) return;
  linker->made = (TensorList){0};
  if (reuse_stored(c, &statement, &reordered)) statement = reordered;
  if (reorder_contractions(c->ir, &statement, &reordered)) statement = reordered;
  if (depth < DEEPEST) {
    cut_reductions(c, &statement, (CutRule){.only_repeated = true}, &linker->made);
    cut_work_over(c, &statement, COSTLY, &linker->made);
    statement = rewrite_in_scope(c->ir, &statement, cut_gather, linker);
    if (typical_points(c->ir, statement.stores.items->indices) < BUSY_POINTS * linker->problems)
      statement = rewrite_in_scope(c->ir, &statement, cut_inner_reduction, linker);
  }
  TensorList made = linker->made;
  FOR_EACH (tensor, made) {
    Stage filling = defining_stage(c, *tensor);
    link_statement(linker, &filling, depth + 1);
    stored_add(c->stored, *tensor, true);
  }
  PUSH(c->arena, linker->linked, statement);
}

StageList make_links(Compilation *c, StageList statements, double problems) {
  Linker linker = {c, .problems = problems};
  int stored = c->stored->log.count;
  FOR_EACH (statement, statements) link_statement(&linker, statement, 0);
  stored_undo(c->stored, stored);
  return linker.linked;
}
