#include "compiler/plan/lets.h"

#include "compiler/schedule/cost.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/exact.h"
#include "compiler/stage/limit.h"
#include "compiler/transform/padding.h"

#include <math.h>

enum {
  MOST_INLINED_NODES = 2000,
  MOST_MOVED_NODES = 128, // of subscripts, which each displaced read builds anew
  MOST_INNER_LOOPS = 2,
  FEW_INSTRUCTIONS = 8,
  WIDEST_SCORES = 256, // terms of their dot products
};

// Neighbouring points of a thread share about this much of the work that they repeat.
static const double SHARED_BY_NEIGHBOURS = 0.5;

static bool swells(const Tensor *let, const Usage *usage, ExprList nodes) {
  int deepest = 0, moved = 0;
  FOR_EACH (node, nodes) {
    moved += usage->displaced && ((*node)->type == TYPE_I64 || (*node)->op == OP_READ);
    if (is_reduction(*node) && reduction_index(*node)->as.number - let->rank >= deepest)
      deepest = reduction_index(*node)->as.number - let->rank + 1;
  }
  return nodes.count > MOST_INLINED_NODES || moved > MOST_MOVED_NODES ||
         deepest > (usage->reads.count > 1 ? 1 : 4) * MOST_INNER_LOOPS;
}

// The instructions that a read takes if its subscripts at `moved` are new. It shares the reductions
// that do not use those.
static double instructions_again(Ir *ir, const Expr *value, Levels moved) {
  ExprList nodes = walk_all(ir->arena, &value, 1, outside_reductions, NULL);
  double instructions = 0;
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    if (!is_reduction(expr)) {
      instructions += expr->type == TYPE_I64 ? 0 : op_info[expr->op].cost;
    } else if (expr->uses & moved) {
      const Expr *index = reduction_index(expr);
      instructions += typical_extent(ir, index) *
                      (1 + instructions_again(ir, reduction_body(expr), moved | index->uses));
    }
  }
  return instructions;
}

// Each reader that worked out such a let would sort again, or gather by stored places, where the
// sort's own launch has the terms at hand.
static bool comes_from_a_sort(Arena *arena, const Tensor *let, const Usage *usage) {
  if (let->value->has_rank) return usage->reads.count > 1 || usage->displaced;
  if (!usage->follows_a_rank) return false;
  ExprList nodes = walk_all(arena, &let->value, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    const Expr *stored = (*node)->op == OP_READ ? (*node)->as.tensor->value : NULL;
    if (stored && is_ranked(stored) && stored->type == TYPE_I64 &&
        (*node)->uses == let->value->uses)
      return true;
  }
  return false;
}

bool weighs_scores(Arena *arena, const Tensor *let) {
  ExprList nodes = walk_all(arena, &let->value, let->value->nesting > 0, outside_reductions, NULL);
  bool has_scores = false;
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    if (has_scores && (expr->op == OP_EXP || expr->op == OP_EXP2) && expr->nesting) return true;
    has_scores |= expr->op == OP_SUM && expr->uses == let->value->uses &&
                  reduction_index(expr)->range.high < WIDEST_SCORES &&
                  half_of_term(reduction_body(expr)) != TYPE_COUNT;
  }
  return false;
}

static bool only_moves(const Expr *value) {
  while (value->op == OP_NEGATE) value = value->args[0];
  if (value->op != OP_SELECT) return value->op == OP_READ;
  return value->args[1]->op != OP_SELECT && only_moves(value->args[1]) &&
         value->args[2]->op != OP_SELECT && only_moves(value->args[2]);
}

// In memory, a let that is rounded could be a product's operand or the end of its epilogue.
static bool is_rounded_for_readers(const Tensor *let, const Usage *usage) {
  return type_is_narrow_float(let->type) && !only_moves(let->value) &&
         !(usage->is_copied && usage->reads.count == 1);
}

LetGuess guess_for_let(Compilation *c, const Tensor *let, const Usage *usage, double demand) {
  const Target *target = &c->facts->target;
  // A let may be far larger than anything in memory, if few of its elements are read.
  bool fits = fits_scratch(c, let);
  if (!fits && is_constant(tensor_elements(c->ir, let))) return LET_NEVER_STORED;
  if (let->value->nesting > MOST_CHAINED_REDUCTIONS) return LET_ALWAYS_STORED;
  if (fits && comes_from_a_sort(c->arena, let, usage)) return LET_LIKELY_STORED;
  bool is_plain = !let->value->nesting && !is_rounded_for_readers(let, usage);
  if (is_plain && usage->reads.count == 1 && !usage->displaced) return LET_NEVER_STORED;
  if (swells(let, usage, walk(c->arena, let->value))) return LET_ALWAYS_STORED;
  if (!fits) return LET_NEVER_STORED;
  double instructions = instructions_again(c->ir, let->value, usage->displaced);
  if (usage->displaced && is_padded_image(c->arena, let->value)) return LET_LIKELY_INLINED;
  if (is_plain && instructions <= FEW_INSTRUCTIONS) return LET_NEVER_STORED;
  bool is_a_state = let->loop && c->kernel->tensors.items[let->number]->kind != TENSOR_LET;
  if (let->value->nesting && (usage->crosses_a_loop || is_a_state)) return LET_LIKELY_STORED;
  if (!usage->displaced || weighs_scores(c->arena, let)) return LET_LIKELY_INLINED;
  double repeats = demand - typical_points(c->ir, let->indices);
  double recomputing = SHARED_BY_NEIGHBOURS * repeats * instructions /
                       (target->megahertz * target->multiprocessors * target->lanes);
  double storing = LAUNCH_MICROSECONDS + round_trip_time(target, tensor_bytes(c->ir, let));
  return recomputing > storing ? LET_LIKELY_STORED : LET_LIKELY_INLINED;
}
