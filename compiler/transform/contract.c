#include "compiler/transform/contract.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum { MOST_SUMMED = 8, MOST_FACTORS = 16, WORTH_REGROUPING = 3 };

// A nest of sums and products, multiplied out. Each summed index has a level of its own.
typedef struct {
  Ir *ir;
  int first_level; // of the summed indices
  ExprList summed, factors;
  ExprList quotients; // whose divisors no summed index changes
  double extents[MAX_LEVELS];
  double written_terms; // that the nest takes as it stands, with each inner sum worked out once
  int budget;
} NestedContraction;

static double points_of(const NestedContraction *nest, Levels levels) {
  double points = 1;
  for (; levels; levels &= levels - 1) points *= nest->extents[__builtin_ctzll(levels)];
  return points;
}

static bool can_open(const NestedContraction *nest, const Expr *expr) {
  return expr->op == OP_SUM && nest->summed.count < MOST_SUMMED &&
         nest->first_level + nest->summed.count + 2 * expr->nesting < MAX_LEVELS &&
         is_rectangular(nest->ir->arena, reduction_index(expr));
}

static void multiply_out(NestedContraction *nest, const Expr *expr) {
  Ir *ir = nest->ir;
  bool is_summed = expr->needs >> nest->first_level || !nest->summed.count;
  if (--nest->budget > 0 && is_summed && can_open(nest, expr)) {
    const Expr *old = reduction_index(expr);
    const Expr *index = ir_index(ir, nest->first_level + nest->summed.count, index_low(old),
                                 index_end(old), old->name);
    PUSH(ir->arena, nest->summed, index);
    nest->extents[index->as.number] = typical_extent(ir, index);
    nest->written_terms += points_of(nest, expr->uses | index->uses);
    multiply_out(nest, substitute(ir, reduction_body(expr), old, index));
  } else if (nest->budget > 0 && is_summed && expr->op == OP_MULTIPLY &&
             expr->args[0] != expr->args[1]) {
    multiply_out(nest, expr->args[0]);
    multiply_out(nest, expr->args[1]);
  } else if (nest->budget > 0 && expr->op == OP_DIVIDE &&
             !(expr->args[1]->needs >> nest->first_level)) {
    PUSH(ir->arena, nest->quotients, expr);
    multiply_out(nest, expr->args[0]);
  } else {
    PUSH(ir->arena, nest->factors, expr);
  }
}

// The indices of the term that sums over index number `next`, once those in `done` are summed. It
// takes in every factor that those have tied to this one.
static Levels term_levels(const NestedContraction *nest, unsigned done, int next) {
  Levels gone = (Levels)done << nest->first_level, reached = nest->summed.items[next]->uses;
  Levels levels = reached;
  for (Levels before = 0; before != reached; reached |= levels & gone) {
    before = reached;
    FOR_EACH (factor, nest->factors)
      if ((*factor)->uses & reached) levels |= (*factor)->uses;
  }
  return levels & ~gone;
}

// Finds the cheapest order, by the cheapest way to each set of indices. Gives its terms.
static double find_order(const NestedContraction *nest, int *order) {
  double terms[1 << MOST_SUMMED] = {0};
  int last[1 << MOST_SUMMED] = {0};
  unsigned all = (1U << nest->summed.count) - 1;
  for (unsigned done = 1; done <= all; done++) {
    terms[done] = INFINITY;
    for (int i = 0; i < nest->summed.count; i++) {
      unsigned before = done & ~(1U << i);
      if (before == done) continue;
      double own = terms[before] + points_of(nest, term_levels(nest, before, i));
      if (own < terms[done]) terms[done] = own, last[done] = i;
    }
  }
  for (unsigned done = all, place = nest->summed.count; done; done &= ~(1U << last[done]))
    order[--place] = last[done];
  return terms[all];
}

static const Expr *product_of_all(Ir *ir, ExprList factors, Type type) {
  const Expr *product = factors.count ? factors.items[0] : ir_real(ir, type, 1);
  for (int i = 1; i < factors.count; i++) product = times(ir, product, factors.items[i]);
  return product;
}

// A reduction binds a level above all that it needs, so the index moves there first.
static const Expr *sum_over(Ir *ir, const Expr *index, const Expr *term) {
  const Expr *bound = ir_index(ir, levels_above(term->needs | index->needs), index_low(index),
                               index_end(index), index->name);
  return simple(ir, OP_SUM, bound, substitute(ir, term, index, bound));
}

static const Expr *contract_in_order(const NestedContraction *nest, const int *order, Type type) {
  Ir *ir = nest->ir;
  ExprList factors = nest->factors;
  const Expr *has_terms = ir_bool(ir, true);
  for (int i = 0; i < nest->summed.count; i++) {
    const Expr *index = nest->summed.items[order[i]];
    ExprList inside = {0}, outside = {0};
    FOR_EACH (factor, factors) {
      ExprList *list = (*factor)->needs & index->uses ? &inside : &outside;
      PUSH(ir->arena, *list, *factor);
    }
    PUSH(ir->arena, outside, sum_over(ir, index, product_of_all(ir, inside, type)));
    factors = outside;
    has_terms = both(ir, has_terms, below(ir, index_low(index), index_end(index)));
  }
  const Expr *result = product_of_all(ir, factors, type);
  FOR_EACH (quotient, nest->quotients)
    result = simple_like(ir, *quotient, (const Expr *[]){result, (*quotient)->args[1]});
  // An infinite factor that has left an empty sum must not make it NaN.
  return simple(ir, OP_SELECT, has_terms, result, ir_real(ir, type, 0));
}

static const Expr *reorder_nest(Rewrite *self, const Expr *expr) {
  Ir *ir = self->ir;
  if (expr->nesting < 2) return self->outer ? NULL : expr;
  if (expr->op != OP_SUM || !type_is_float(expr->type)) return NULL;
  const Expr *scope[MAX_LEVELS] = {0}, *moved = as_moved(self, expr, scope);
  NestedContraction nest = {ir, levels_above(moved->needs),
                            .budget = 2 * MOST_FACTORS + MOST_SUMMED};
  for (int level = 0; level < nest.first_level; level++)
    nest.extents[level] = scope[level] ? typical_extent(ir, scope[level]) : 1;
  multiply_out(&nest, moved);
  int order[MOST_SUMMED] = {0};
  if (nest.summed.count < 2 || WORTH_REGROUPING * find_order(&nest, order) > nest.written_terms)
    return NULL;
  *(bool *)self->context = true;
  Rewrite *tidying = rewrite_create(ir);
  tidying->has_settled = true; // so that it visits each reduction, and gives it the lowest level
  return ir_name(rewrite(tidying, contract_in_order(&nest, order, expr->type)), expr->name);
}

bool reorder_contractions(Ir *ir, const Stage *statement, Stage *reordered) {
  bool changed = false, nests = false;
  FOR_EACH (store, statement->stores) nests |= store->value->nesting > 1;
  if (!nests) return false;
  *reordered = rewrite_in_scope(ir, statement, reorder_nest, &changed);
  return changed;
}
