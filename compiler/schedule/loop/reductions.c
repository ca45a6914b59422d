// A statement's reductions, which one thread runs through or its team shares out.
#include "compiler/schedule/loop/point.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/ir/range.h"
#include "runtime/base/text.h"

enum { TERMS_FOR_AN_ACCUMULATOR = 8, MOST_ACCUMULATORS = 4, BRIEF_TERM = 24 };

// A thread's terms go to several accumulators in turn, so that they need not wait for each other.
static int count_accumulators(const NestPoint *at, const Expr *reduction, bool is_dealt) {
  int64_t terms = fixed_steps(at->w->team, reduction_index(reduction), is_dealt ? at->members : 1);
  if (!merges_results(reduction->op) || !is_unrolled(terms, at->copies) || at->w->team->is.is_grid)
    return 1;
  return (int)larger(
      smaller(terms / TERMS_FOR_AN_ACCUMULATOR, MOST_ACCUMULATORS / at->w->team->is.parts), 1);
}

static void merge_in_team(const NestPoint *at, const Accumulator *accumulator) {
  const Team *team = at->w->team;
  Arena *arena = at->w->ir->arena;
  accumulator_merge(
      at->w->e, accumulator,
      at->members > WARP
          ? arena_printf(arena, "tk::reduce<%d, %d>", at->members, team_threads(team))
          : arena_printf(arena, "tk::reduce_lanes<%d, %d>", at->members, member_stride(team)));
}

static const Expr *write_reduction(const NestPoint *at, const Expr *reduction) {
  NestWriter *w = at->w;
  Ir *ir = w->ir;
  const Expr *index = reduction_index(reduction), *body = reduction_body(reduction);
  bool is_dealt = !at->dealt && is_dealt_reduction(w->team, reduction, at->members);
  const Expr *const *bounds = rewrite_each(at->rewrite, index->args, 2);
  int ways = count_accumulators(at, reduction, is_dealt);
  const Expr *way = ir_index(ir, 0, ir_integer(ir, 0), ir_integer(ir, ways), "way");
  const Expr *side = at->side;
  const Expr *both_loops[] = {way, side};
  ExprList loops = list_slice((ExprList){both_loops, 2, 2}, ways == 1, 2 - is_constant(side));
  Accumulator all =
      accumulator_declare(w->e, reduction, ir_index(ir, 0, bounds[0], bounds[1], NULL), loops);
  accumulator_expect(w->e, &all,
                     (double)index_extent(ir, index)->range.high / (is_dealt ? at->members : 1));
  Accumulator one = all;
  one.loops = list_tail(loops, !is_constant(side));

  Scope *around = open_moment(w);
  const Expr *step;
  NestPoint *inner =
      open_index(at, index, w->member, is_dealt ? ir_integer(ir, at->members) : NULL, &step);
  if (inner->loop && !inner->loop->unrolled && !body->nesting &&
      walk(ir->arena, body).count <= BRIEF_TERM)
    inner->loop->most_copies = TERMS_AT_A_TIME;
  write_ready_reductions(inner, (ExprList){&body, 1, 1}, inner->bound);
  one.state = substitute(ir, all.state, way, modulo(ir, step, ways));
  Scope *term = w->e->scope;
  open_lane(w, side);
  accumulator_step(w->e, &one, rewrite(inner->rewrite, body), rewrite(inner->rewrite, index));
  leave_to(w->e, term);
  if (all.banked) open_if(w->e, is_zero(ir, modulo(ir, step, TERMS_BETWEEN_BANKINGS)));
  accumulator_bank(w->e, &all);
  leave_to(w->e, around);

  accumulator_withdraw(w->e, &all);
  one.state = substitute(ir, all.state, way, ir_integer(ir, 0));
  open_lane(w, side);
  for (int i = 1; i < ways; i++)
    accumulator_step(w->e, &one, substitute(ir, all.state, way, ir_integer(ir, i)), NULL);
  leave_to(w->e, around);
  if (is_dealt) merge_in_team(at, &one);
  return accumulator_result(ir, &one);
}

static bool is_written(const NestPoint *at, const Expr *reduction) {
  const Rewrite *scope = at->rewrite;
  while (scope->outer && !(reduction->needs & scope->bound)) scope = scope->outer;
  return map_get(&scope->done, reduction);
}

void write_ready_reductions(NestPoint *at, ExprList roots, Levels bound) {
  ExprList nodes = walk_all(at->w->ir->arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if (!is_reduction(*node)) continue;
    bool is_ready = !((*node)->needs & ~bound);
    if (is_ready && is_written(at, *node)) continue;
    const Expr *index = reduction_index(*node);
    const Expr *inner[] = {index_low(index), index_end(index), reduction_body(*node)};
    write_ready_reductions(at, (ExprList){inner, 3, 3}, bound & (index->uses - 1));
    if (is_ready) rewrite_as(at->rewrite, *node, write_reduction(at, *node));
  }
}

void team_values(NestWriter *w, const Expr **exprs, int count) {
  NestPoint *at = first_point(w, ir_integer(w->ir, 0));
  write_ready_reductions(at, (ExprList){exprs, count, count}, 0);
  for (int i = 0; i < count; i++) exprs[i] = rewrite(at->rewrite, exprs[i]);
}

const Expr *team_value(NestWriter *w, const Expr *expr) {
  team_values(w, &expr, 1);
  return expr;
}
