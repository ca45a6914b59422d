#include "compiler/schedule/window/terms.h"

#include "compiler/codegen/values.h"
#include "compiler/ir/combiner.h"
#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/window/slide.h"

enum {
  MOST_WRITTEN_TERMS = 128,
  MOST_WRITTEN_TAPS = 48,
  TERMS_IN_A_GROUP = 32,
  MOST_EFFORT = 60000,
  MOST_TESTS = 32
};

typedef struct {
  int rows;
  int64_t last_effort;
  bool fails;
} Writing;

static bool is_guarded(Ir *ir, Op reduction, const Expr *term) {
  return term->op == OP_SELECT && term->args[2] == identity_of(ir, reduction, term->type);
}

const Expr *take_term(Ir *ir, Op reduction, const Expr *total, const Expr *term) {
  if (term == identity_of(ir, reduction, term->type)) return total;
  if (!is_guarded(ir, reduction, term)) return combiner_step(ir, reduction, total, term);
  return simple(ir, OP_SELECT, term->args[0], combiner_step(ir, reduction, total, term->args[1]),
                total);
}

// With those of the reductions in it that each of its terms works out anew.
static double count_terms(Ir *ir, const Expr *reduction) {
  const Expr *body = reduction_body(reduction), *index = reduction_index(reduction);
  ExprList nodes = walk_all(ir->arena, &body, body->nesting > 0, outside_reductions, NULL);
  double inner = 0;
  FOR_EACH (node, nodes)
    if (is_reduction(*node) && (*node)->needs & index->uses && inner <= MOST_WRITTEN_TERMS)
      inner += count_terms(ir, *node);
  return (double)taps_of(ir, index).count * (inner ? inner : 1);
}

// Some neighbouring taps of one reduction.
typedef struct {
  Rewrite *writing;
  const Expr *reduction;
  const Taps *taps;
  const Expr *first;
} TapStretch;

static const Expr *term_at(const TapStretch *s, const Expr *at) {
  return substitute(s->writing->ir, reduction_body(s->reduction), reduction_index(s->reduction),
                    at);
}

// A balanced tree, whose branches the windows of neighbouring points share. Its shape is the same
// at every point. A maximum may count a term twice, so its branches are all powers of two.
static const Expr *tree_of(const TapStretch *s, int64_t from, int64_t count) {
  Ir *ir = s->writing->ir;
  Op op = s->reduction->op;
  if (count == 1) {
    const Expr *at = shifted(ir, s->first, from);
    return simple(ir, OP_SELECT, is_among_taps(ir, s->taps, at),
                  rewrite(s->writing, term_at(s, at)), identity_of(ir, op, s->reduction->type));
  }
  int64_t half = INT64_C(1) << (63 - __builtin_clzll((uint64_t)count - 1));
  int64_t rest = count - half;
  if ((op == OP_MAXIMUM || op == OP_MINIMUM) && rest & (rest - 1)) rest = half;
  const Expr *left = tree_of(s, from, half);
  return simple(ir, combiner_of(op)->step, left, tree_of(s, from + count - rest, rest));
}

// No neighbour shares the product of a weight and a read, so such terms are fused multiply-adds.
static bool is_weighted(Ir *ir, const Expr *term) {
  while (term->op == OP_SUM || is_guarded(ir, OP_SUM, term)) term = term->args[1];
  return term->op == OP_MULTIPLY && type_is_float(term->type) &&
         term->args[0]->uses != term->args[1]->uses;
}

static const Expr *chain_of(const TapStretch *s, int64_t count, const Expr *total);

static const Expr *chain_term(Rewrite *writing, const Expr *term, const Expr *total) {
  Ir *ir = writing->ir;
  if (is_guarded(ir, OP_SUM, term))
    return simple(ir, OP_SELECT, rewrite(writing, term->args[0]),
                  chain_term(writing, term->args[1], total), total);
  if (term->op != OP_SUM || count_terms(ir, term) > MOST_WRITTEN_TERMS ||
      taps_of(ir, reduction_index(term)).count > MOST_WRITTEN_TAPS)
    return take_term(ir, OP_SUM, total, rewrite(writing, term));
  Taps taps = taps_of(ir, reduction_index(term));
  ((Writing *)writing->context)->fails |= !taps.count;
  return chain_of(&(TapStretch){writing, term, &taps, rewrite(writing, taps.first)}, taps.count,
                  total);
}

static const Expr *chain_of(const TapStretch *s, int64_t count, const Expr *total) {
  Ir *ir = s->writing->ir;
  for (int64_t i = 0; i < count; i++) {
    const Expr *at = shifted(ir, s->first, i);
    total = simple(ir, OP_SELECT, is_among_taps(ir, s->taps, at),
                   chain_term(s->writing, term_at(s, at), total), total);
  }
  return total;
}

// The first best term's place, or -1. NaN is the best.
static const Expr *search_of(const TapStretch *s, int64_t count) {
  Ir *ir = s->writing->ir;
  const Combiner *combiner = combiner_of(s->reduction->op);
  const Expr *place = ir_integer(ir, -1), *found = ir_bool(ir, false);
  const Expr *best = identity_of(ir, combiner->of_values, reduction_body(s->reduction)->type);
  for (int64_t i = 0; i < count; i++) {
    const Expr *at = shifted(ir, s->first, i), *inside = is_among_taps(ir, s->taps, at);
    const Expr *term = rewrite(s->writing, term_at(s, at));
    const Expr *stays =
        simple(ir, combiner->step == OP_MAX ? OP_LESS_EQUAL : OP_GREATER_EQUAL, term, best);
    if (type_is_float(term->type)) stays = simple(ir, OP_OR, stays, simple(ir, OP_IS_NAN, best));
    const Expr *wins = both(ir, inside, simple(ir, OP_NOT, both(ir, found, stays)));
    best = simple(ir, OP_SELECT, wins, term, best);
    place = simple(ir, OP_SELECT, wins, at, place);
    found = simple(ir, OP_OR, found, inside);
  }
  return place;
}

static const Expr *terms_of(const TapStretch *s, int64_t count) {
  Ir *ir = s->writing->ir;
  const Expr *reduction = s->reduction;
  if (is_search(reduction)) return search_of(s, count);
  if (reduction->op == OP_SUM && is_weighted(ir, reduction))
    return chain_of(s, count, ir_real(ir, reduction->type, 0));
  return tree_of(s, 0, count);
}

// A loop over whole groups of terms, and then those that are left.
static const Expr *loop_of(TapStretch s, int64_t group) {
  Ir *ir = s.writing->ir;
  Writing *state = s.writing->context;
  const Expr *reduction = s.reduction, *first = s.first;
  int64_t count = s.taps->count, groups = count / group;
  int level = (int)larger(levels_above(reduction->needs), state->rows);
  const Expr *index = ir_index(ir, level, ir_integer(ir, 0), ir_integer(ir, groups),
                               reduction_index(reduction)->name);
  s.first = plus(ir, first, scaled(ir, index, group));
  if (is_search(reduction)) {
    state->fails |= !is_integer(is_among_taps(ir, s.taps, s.first), 1);
    return plus(ir, first,
                ir_op(ir, reduction->op, index, rewrite(s.writing, term_at(&s, s.first))));
  }
  const Expr *loop = ir_op(ir, reduction->op, index, terms_of(&s, group));
  if (count % group == 0) return loop;
  s.first = shifted(ir, first, groups * group);
  return simple(ir, combiner_of(reduction->op)->step, loop, terms_of(&s, count % group));
}

static const Expr *written_reduction(Rewrite *self, const Expr *reduction) {
  Ir *ir = self->ir;
  Writing *state = self->context;
  Taps taps = taps_of(ir, reduction_index(reduction));
  state->fails |= !taps.count || ir->effort > state->last_effort;
  if (state->fails) return reduction;
  FOR_EACH (low, taps.lows) *low = rewrite(self, *low);
  FOR_EACH (end, taps.ends) *end = rewrite(self, *end);
  TapStretch all = {self, reduction, &taps, rewrite(self, taps.first)};
  double terms = count_terms(ir, reduction);
  // A tree shares more the larger it is, and a chain does not.
  int64_t group =
      is_search(reduction) ? 1 : TERMS_IN_A_GROUP / (is_weighted(ir, reduction) ? 2 : 1);
  while (group > 1 && (double)group * terms / (double)taps.count > TERMS_IN_A_GROUP) group /= 2;
  bool is_long =
      terms > MOST_WRITTEN_TERMS || (taps.count > MOST_WRITTEN_TAPS && !is_search(reduction));
  const Expr *result =
      is_long && taps.count >= 2 * group ? loop_of(all, group) : terms_of(&all, taps.count);
  // A sum starts from +0, so it is never -0.
  if (reduction->op == OP_SUM && type_is_float(reduction->type) && !is_weighted(ir, reduction) &&
      reduction_body(reduction)->op != OP_SUM)
    result = plus(ir, result, ir_real(ir, result->type, 0));
  return ir_name(result, reduction->name);
}

// Whether `test` fails only where `read` is outside its tensor.
static bool tests_bounds(Ir *ir, const Expr *test, const Expr *read, int depth) {
  if (test->op == OP_AND && depth < MOST_TESTS)
    return tests_bounds(ir, test->args[0], read, depth + 1) &&
           tests_bounds(ir, test->args[1], read, depth + 1);
  Linear spare, gap;
  if (!gap_of_comparison(test, true, &gap)) return false;
  for (int i = 0; i < 2 * read->count; i++) {
    const Expr *subscript = read->args[i / 2];
    bool known = i % 2 ? gap_between(subscript, 1, read->as.tensor->shape[i / 2], &spare)
                       : gap_between(ir_integer(ir, 0), 0, subscript, &spare);
    Linear excess = gap;
    if (known && linear_add(&excess, &spare, -1) && !excess.wrapped && !excess.count &&
        excess.constant >= 0)
      return true;
  }
  return false;
}

static const Expr *write_node(Rewrite *self, const Expr *expr) {
  if (is_reduction(expr)) return written_reduction(self, expr);
  // A read outside its tensor gives 0 anyway, and its load finds that out for a whole vector.
  bool pads_with_0 = expr->op == OP_SELECT && expr->args[1]->op == OP_READ &&
                     is_constant(expr->args[2]) && !expr->args[2]->as.bits &&
                     tests_bounds(self->ir, expr->args[0], expr->args[1], 0);
  return pads_with_0 ? rewrite(self, expr->args[1]) : lower_arithmetic(self, expr);
}

bool write_out_windows(Ir *ir, const Stage *stage, Stage *written) {
  Writing state = {stage->rows.count, ir->effort + MOST_EFFORT, false};
  Rewrite *writing = rewrite_create(ir);
  writing->context = &state;
  writing->before = write_node;
  *written = *stage;
  written->step_count = 0;
  *written = stage_rewrite(writing, written);
  return !state.fails;
}
