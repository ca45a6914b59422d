#include "compiler/transform/reshape.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/divide.h"
#include "compiler/transform/rows.h"

enum { LARGEST_WINDOW = 128, LONGEST_STEP = 4, MOST_UNROLLED_NODES = 8192, MOST_DIVISIONS = 8 };

// Whether a step of one of the `rows` moves the subscript by a little.
static bool slides(const Expr *subscript, Levels rows, int depth) {
  Linear sum = linear_of(subscript);
  for (int i = 0; i < sum.count && depth < LONGEST_STEP; i++) {
    const Expr *atom = sum.terms[i].atom;
    if (!(atom->uses & rows) || sum.terms[i].factor > LONGEST_STEP ||
        sum.terms[i].factor < -LONGEST_STEP)
      continue;
    if (atom->op == OP_INDEX) return true;
    bool wraps = atom->op == OP_MIN || atom->op == OP_MAX || atom->op == OP_MODULO;
    if (wraps && (slides(atom->args[0], rows, depth + 1) || slides(atom->args[1], rows, depth + 1)))
      return true;
  }
  return false;
}

static bool is_window(Ir *ir, const Expr *reduction, Levels rows) {
  double terms = reduction_terms(ir, reduction);
  if (reduction->uses != rows || terms > LARGEST_WINDOW) return false;
  ExprList nodes = walk(ir->arena, reduction);
  bool sliding = slides(index_low(reduction_index(reduction)), rows, 0);
  FOR_EACH (node, nodes) {
    for (int i = 0; (*node)->op == OP_READ && i < (*node)->count; i++)
      sliding |= (*node)->args[i]->uses & ~rows && slides((*node)->args[i], rows, 0);
  }
  return sliding && terms * nodes.count <= MOST_UNROLLED_NODES;
}

static const Expr *unrolled(Ir *ir, const Expr *reduction, const Expr *total) {
  const Expr *index = reduction_index(reduction);
  Op op = reduction->op;
  for (int64_t i = 0; i < index_extent(ir, index)->range.high; i++) {
    const Expr *term =
        substitute(ir, reduction_body(reduction), index, shifted(ir, index_low(index), i));
    bool nested = reduction_body(reduction)->op == op && term->op == op &&
                  reduction_body(reduction)->needs & index->uses &&
                  is_constant(index_extent(ir, reduction_index(term)));
    total = nested ? unrolled(ir, term, total) : combiner_step(ir, op, total, term);
  }
  return total;
}

static const Expr *unroll_if_window(Rewrite *self, const Expr *expr) {
  Ir *ir = self->ir;
  if (!expr->nesting) return expr;
  if (!is_reduction(expr)) return NULL;
  if (!merges_results(expr->op) || !is_constant(index_extent(ir, reduction_index(expr))) ||
      !is_window(ir, expr, stage_row_levels(self->context)))
    return expr;
  const Expr *identity = identity_of(ir, expr->op, expr->type);
  return ir_name(unrolled(ir, expr, identity), expr->name);
}

Stage unroll_windows(Ir *ir, const Stage *statement) {
  Rewrite *unrolling = rewrite_create(ir);
  unrolling->context = (void *)statement;
  unrolling->before = unroll_if_window;
  return stage_rewrite(unrolling, statement);
}

// Whether a reduction, or what an earlier statement defined, varies with every row but `within`.
static bool shares_a_result(Arena *arena, const Stage *statement, const Expr *within) {
  ExprList roots = stage_roots(arena, statement);
  ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
  Levels group = within->uses >> 1, outer = within->uses - 1;
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    bool is_result =
        is_reduction(expr) || (expr->op == OP_READ && expr->as.tensor->kind != TENSOR_INPUT &&
                               expr->as.tensor->value && expr->as.tensor->value->nesting);
    if (is_result && expr->uses & group && expr->uses == outer) return true;
  }
  return false;
}

Stage separate_groups(Ir *ir, const Stage *statement) {
  if (statement->stores.items[0].indices.count != statement->rows.count) return *statement;
  ExprList nodes = stage_nodes(ir->arena, statement);
  int tried = 0;
  FOR_EACH (node, nodes) {
    RowGroups groups = groups_made_by(ir, statement, *node);
    if (!groups.row || (*node)->op != OP_FLOOR_DIVIDE || tried++ >= MOST_DIVISIONS) continue;
    Stage divided = divide_row(ir, statement, groups);
    if (shares_a_result(ir->arena, &divided, divided.rows.items[groups.row->as.number + 1]))
      return normalise_domain(ir, &divided);
  }
  return *statement;
}
