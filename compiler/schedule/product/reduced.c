#include "compiler/schedule/product/reduced.h"

#include "compiler/schedule/product/operand.h"
#include "compiler/stage/domain.h"

enum { DEEPEST_TO_REPEAT = 256 }; // terms; storing a result and reading it back takes longer

static ExprList reductions_in(Arena *arena, ExprList roots) {
  ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL), found = {0};
  FOR_EACH (node, nodes)
    if (is_reduction(*node)) PUSH(arena, found, *node);
  return found;
}

static ExprList reductions_in_term(Arena *arena, const Expr *reduction) {
  const Expr *term = reduction_body(reduction);
  return reductions_in(arena, (ExprList){&term, 1, 1});
}

// The indices that only one factor uses, if it sums two factors that each have such an index.
static Levels sides_of(Arena *arena, const Expr *reduction) {
  if (reduction->op != OP_SUM || (reduction->type != TYPE_F32 && reduction->type != TYPE_I32))
    return 0;
  ExprList depth = {0};
  const Expr *term = nest_term(arena, reduction, &depth);
  if (term->op != OP_MULTIPLY) return 0;
  Levels first = term->args[0]->uses & reduction->uses;
  Levels second = term->args[1]->uses & reduction->uses;
  return (first & ~second) && (second & ~first) ? first ^ second : 0;
}

// The product that each term has a result of to itself, or null. A sum of such results alone is one
// longer product.
static const Expr *product_reduced_by(Arena *arena, const Expr *reduction) {
  if (reduction->nesting < 2) return NULL;
  Levels column = reduction_index(reduction)->uses;
  ExprList inner = reductions_in_term(arena, reduction);
  FOR_EACH (it, inner)
    if ((*it)->uses == (reduction->uses | column) && (sides_of(arena, *it) & column) &&
        !(reduction->op == OP_SUM && *it == reduction_body(reduction)))
      return *it;
  return NULL;
}

const Expr *first_to_reduce_a_product(Arena *arena, ExprList reductions) {
  FOR_EACH (it, reductions)
    if (product_reduced_by(arena, *it)) return *it;
  return NULL;
}

bool has_terms_that_reduce_a_product(Arena *arena, const Expr *reduction) {
  if (reduction->nesting < 3) return false;
  Levels all = reduction->uses | reduction_index(reduction)->uses;
  ExprList inner = reductions_in_term(arena, reduction);
  FOR_EACH (it, inner)
    if ((*it)->uses == all &&
        (product_reduced_by(arena, *it) || has_terms_that_reduce_a_product(arena, *it)))
      return true;
  return false;
}

static bool has_narrow_values(Arena *arena, ExprList roots) {
  ExprList nodes = walk_all(arena, roots.items, roots.count, NULL, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->uses && (common_half(*node, *node) != TYPE_COUNT ||
                          ((*node)->op == OP_READ && narrowest_type(*node) == TYPE_I8)))
      return true;
  return false;
}

ExprList reductions_around_products(const Compilation *c, const Stage *statement) {
  bool is_nested = false;
  FOR_EACH (store, statement->stores) {
    if ((store->mode != STORE_SET && store->mode != STORE_FAULT) ||
        store->indices.count != statement->rows.count)
      return (ExprList){0};
    is_nested |= store->value->nesting > 1;
  }
  if (!is_nested || !target_has(&c->facts->target, HAS_MMA)) return (ExprList){0};
  ExprList reductions = reductions_in(c->arena, stage_roots(c->arena, statement));
  return c->facts->fast_math || has_narrow_values(c->arena, reductions) ? reductions
                                                                        : (ExprList){0};
}

const Expr *product_reduced_for_each_row(const Compilation *c, const Stage *statement) {
  const Expr *first = first_to_reduce_a_product(c->arena, reductions_around_products(c, statement));
  return first && first->uses == stage_row_levels(statement) ? product_reduced_by(c->arena, first)
                                                             : NULL;
}

// The largest tensor in each factor, which tells a product however its indices are numbered.
typedef struct {
  const Tensor *tensors[SIDES];
} FactorTensors;

typedef LIST(FactorTensors) FactorsList;

static FactorsList products_in(Ir *ir, const Stage *stage) {
  FactorsList found = {0};
  ExprList nodes = stage_nodes(ir->arena, stage);
  FOR_EACH (node, nodes) {
    if (!sides_of(ir->arena, *node)) continue;
    ExprList depth = {0};
    const Expr *term = nest_term(ir->arena, *node, &depth);
    if (typical_points(ir, depth) <= DEEPEST_TO_REPEAT) continue;
    const Expr *left = main_read(ir, term->args[0]), *right = main_read(ir, term->args[1]);
    if (left && right) PUSH(ir->arena, found, (FactorTensors){{left->as.tensor, right->as.tensor}});
  }
  return found;
}

static bool have_one_in_common(FactorsList ours, FactorsList theirs) {
  FOR_EACH (a, ours)
    FOR_EACH (b, theirs)
      if (a->tensors[LEFT] == b->tensors[LEFT] && a->tensors[RIGHT] == b->tensors[RIGHT])
        return true;
  return false;
}

bool shares_a_product(const Compilation *c, const Stage *statement) {
  FactorsList ours = products_in(c->ir, statement);
  int users = 0;
  FOR_EACH (other, c->statements)
    if (ours.count && have_one_in_common(ours, products_in(c->ir, other)) && ++users > 1)
      return true;
  return false;
}
