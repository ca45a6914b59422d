#include "compiler/transform/short_axes.h"

#include "compiler/ir/combiner.h"
#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"

#include <stdlib.h>

enum {
  MOST_LAGS = 16,
  LONGEST_SHORT_AXIS = 32,
  FEW_TERMS = 4,
  SHORTEST_HALF = 16,
  MOST_WRITTEN_NODES = 4096
};

enum { MOST_GATHERS = 48 }; // each holds its place and its value in registers until all are loaded

// 0 unless the index has a few values, and always as many.
static int short_extent(Ir *ir, const Expr *index) {
  const Expr *extent = index_extent(ir, index);
  return is_constant(extent) && extent->range.high <= LONGEST_SHORT_AXIS ? (int)extent->range.high
                                                                         : 0;
}

// Takes from `*budget` the nodes that writing out `index` under `roots` would build.
static bool can_afford(Ir *ir, ExprList roots, const Expr *index, int *budget) {
  ExprList nodes = walk_all(ir->arena, roots.items, roots.count, NULL, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->uses & index->uses && *budget >= 0) *budget -= short_extent(ir, index);
  return *budget >= 0;
}

// The first best term's place. NaN is the best.
static const Expr *written_search(Ir *ir, Op search, const Expr *index, const Expr *body) {
  Op step = combiner_of(search)->step;
  const Expr *place = index_low(index), *best = substitute(ir, body, index, place);
  for (int i = 1; i < short_extent(ir, index); i++) {
    const Expr *at = shifted(ir, index_low(index), i), *term = substitute(ir, body, index, at);
    const Expr *stays = simple(ir, step == OP_MAX ? OP_LESS_EQUAL : OP_GREATER_EQUAL, term, best);
    if (type_is_float(term->type)) stays = simple(ir, OP_OR, stays, simple(ir, OP_IS_NAN, best));
    place = simple(ir, OP_SELECT, stays, place, at);
    best = simple(ir, OP_SELECT, stays, best, term);
  }
  return place;
}

static const Expr *write_out_reduction(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  if (!is_reduction(expr)) return NULL;
  const Expr *index = args[0], *body = args[1];
  if (!can_afford(ir, (ExprList){&body, 1, 1}, index, self->context))
    return ir_constant(ir, expr->type, (Value){0});
  if (is_search(expr)) return ir_name(written_search(ir, expr->op, index, body), expr->name);
  const Expr *total = identity_of(ir, expr->op, expr->type);
  for (int i = 0; i < short_extent(ir, index); i++)
    total = combiner_step(ir, expr->op, total,
                          substitute(ir, body, index, shifted(ir, index_low(index), i)));
  return ir_name(total, expr->name);
}

// One of the `candidates` that is short, and along which the store is not contiguous; or null. The
// layouts unroll a contiguous one themselves, so that its stores make whole vectors.
static const Expr *outer_short_row(Ir *ir, const Stage *statement, Levels candidates) {
  const Store *store = statement->stores.items;
  if (!store->target || store->target->previous) return NULL;
  Access written = access_at(ir, store->target, store->subscripts);
  FOR_EACH (row, statement->rows)
    if ((*row)->uses & candidates && short_extent(ir, *row) &&
        stride_along(ir, &written, *row) * written.element_bytes >= LINE_BYTES)
      return *row;
  return NULL;
}

// Cuts `row` into `count` equal pieces, each with a store of its own.
static Stage in_pieces(Ir *ir, const Stage *statement, const Expr *row, int count,
                       const Expr *length) {
  Stage result = {.note = statement->note};
  for (int i = 0; i < count; i++) {
    Reindexing to = reindexing_start(ir);
    const Expr **image = &to.rewrite->images[row->as.number];
    FOR_EACH (other, statement->rows) {
      if (*other != row)
        reindexing_keep(&to, *other);
      else if (is_integer(length, 1))
        *image = index_low(row);
      else
        reindexing_keep(&to, ir_index(ir, row->as.number, index_low(row), length, row->name));
    }
    *image = plus(ir, *image, scaled(ir, length, i));
    Stage one = reindexing_apply(&to, statement, to.indices.count);
    result.rows = one.rows;
    FOR_EACH (store, one.stores) PUSH(ir->arena, result.stores, *store);
  }
  return result;
}

static int count_gathers(Arena *arena, const Stage *stage) {
  ExprList reads = stage_reads(arena, stage);
  int count = 0;
  FOR_EACH (read, reads) count += is_led_by_data(arena, (*read)->args, (*read)->count);
  return count;
}

bool write_out_short_axes(Ir *ir, const Stage *statement, Stage *written) {
  const Store *first = statement->stores.items;
  if (!first->value->nesting || first->indices.count > statement->rows.count) return false;
  // A row that a reduction lacks shares it. One that a longer one has makes a matrix product.
  Levels sharing = 0, in_products = 0;
  ExprList nodes = stage_nodes(ir->arena, statement);
  FOR_EACH (node, nodes) {
    if (!is_reduction(*node)) continue;
    const Expr *index = reduction_index(*node);
    if (is_ranked(*node) || !short_extent(ir, index)) return false;
    sharing |= ~(*node)->uses;
    if (short_extent(ir, index) > FEW_TERMS) in_products |= (*node)->uses & (index->uses - 1);
  }
  int budget = MOST_WRITTEN_NODES;
  Rewrite *writing = rewrite_create(ir);
  writing->context = &budget;
  writing->after = write_out_reduction;
  *written = stage_rewrite(writing, statement);
  if (budget < 0 || count_gathers(ir->arena, written) > MOST_GATHERS) return false;
  const Expr *row = outer_short_row(ir, statement, sharing & ~in_products);
  if (row && can_afford(ir, stage_roots(ir->arena, written), row, &budget))
    *written = in_pieces(ir, written, row, short_extent(ir, row), ir_integer(ir, 1));
  return true;
}

// Whether `index` has a few values, and only offsets what `within` reads.
static bool is_a_corner(Ir *ir, const Expr *index, const Expr *within) {
  if (!short_extent(ir, index) || short_extent(ir, index) > FEW_TERMS) return false;
  ExprList nodes = walk(ir->arena, within);
  FOR_EACH (node, nodes)
    for (int d = 0; (*node)->op == OP_READ && d < (*node)->count; d++)
      if ((*node)->args[d] == index) return false;
  return true;
}

static const Expr *write_out_corner(Rewrite *self, const Expr *expr, const Expr *const *args) {
  if (!is_reduction(expr) || !merges_results(expr->op)) return NULL;
  return is_a_corner(self->ir, args[0], args[1]) ? write_out_reduction(self, expr, args) : NULL;
}

// A row of a few values that all the reductions lack, or null.
static const Expr *row_of_components(Ir *ir, const Stage *statement) {
  const Store *store = statement->stores.items;
  if (!store->target || store->target->previous) return NULL;
  Levels used = 0;
  ExprList nodes = walk_all(ir->arena, &store->value, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if (is_reduction(*node)) used |= (*node)->uses;
  FOR_EACH (row, statement->rows)
    if (!((*row)->uses & used) && short_extent(ir, *row) && short_extent(ir, *row) <= FEW_TERMS)
      return *row;
  return NULL;
}

// Whether some read is of a run of features, at a place that data and a few corners pick.
static bool gathers_corners(Ir *ir, const Stage *statement) {
  ExprList reads = stage_reads(ir->arena, statement);
  FOR_EACH (it, reads) {
    const Expr *read = *it, *last = read->count ? read->args[read->count - 1] : read;
    if (last->op != OP_INDEX || typical_extent(ir, last) <= FEW_TERMS ||
        !is_led_by_data(ir->arena, read->args, read->count - 1))
      continue;
    ExprList nodes = walk_all(ir->arena, read->args, read->count - 1, NULL, NULL);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_INDEX && (*node)->as.number >= statement->rows.count &&
          is_a_corner(ir, *node, read))
        return true;
  }
  return false;
}

bool write_out_corners(Ir *ir, const Stage *statement, Stage *written) {
  const Store *first = statement->stores.items;
  if (first->value->nesting < 2 || first->indices.count > statement->rows.count ||
      !gathers_corners(ir, statement))
    return false;
  int budget = MOST_WRITTEN_NODES;
  Rewrite *writing = rewrite_create(ir);
  writing->context = &budget;
  writing->after = write_out_corner;
  *written = stage_rewrite(writing, statement);
  if (budget < 0) return false;
  const Expr *row = row_of_components(ir, written);
  if (row && can_afford(ir, stage_roots(ir->arena, written), row, &budget))
    *written = in_pieces(ir, written, row, short_extent(ir, row), ir_integer(ir, 1));
  return true;
}

// A short row that displaces the last subscript of a read from another row, or null.
static const Expr *row_of_lags(Ir *ir, const Stage *statement) {
  ExprList reads = stage_reads(ir->arena, statement);
  FOR_EACH (read, reads) {
    const Expr *last = (*read)->count ? (*read)->args[(*read)->count - 1] : *read;
    if (!((*read)->needs & ~stage_row_levels(statement)) || __builtin_popcountll(last->uses) != 2 ||
        is_irregular(ir->arena, last))
      continue;
    Linear sum = linear_of(last);
    FOR_EACH (row, statement->rows)
      if (llabs(linear_factor(&sum, *row)) == 1 && short_extent(ir, *row) &&
          short_extent(ir, *row) <= MOST_LAGS)
        return *row;
  }
  return NULL;
}

bool write_out_lags(Ir *ir, const Stage *statement, Stage *written) {
  const Store *first = statement->stores.items;
  if (first->value->nesting != 1 || first->indices.count > statement->rows.count ||
      !first->target || first->target->previous)
    return false;
  const Expr *row = row_of_lags(ir, statement);
  int budget = MOST_WRITTEN_NODES;
  if (!row || !can_afford(ir, stage_roots(ir->arena, statement), row, &budget)) return false;
  *written = in_pieces(ir, statement, row, short_extent(ir, row), ir_integer(ir, 1));
  return true;
}

// The first row that a comparison cuts in the middle, with the length of a `half`; or null.
static const Expr *halved_row(Ir *ir, const Stage *statement, const Expr **half) {
  ExprList nodes = stage_nodes(ir->arena, statement);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_LESS && (*node)->op != OP_GREATER_EQUAL) continue;
    const Expr *row = (*node)->args[0];
    *half = (*node)->args[1];
    if (list_holds(&statement->rows, row) && scaled(ir, *half, 2) == index_end(row) &&
        (*half)->range.high >= SHORTEST_HALF)
      return row;
  }
  return NULL;
}

bool halve_row(Ir *ir, const Stage *statement, Stage *halved) {
  FOR_EACH (store, statement->stores)
    if (store->value->nesting || store->indices.count > statement->rows.count) return false;
  const Expr *half, *row = halved_row(ir, statement, &half);
  if (row) *halved = in_pieces(ir, statement, row, 2, half);
  return row;
}

bool pair_halves(Ir *ir, const Stage *statement, Stage *paired) {
  const Store *first = statement->stores.items;
  return statement->stores.count == 1 && first->target && !first->target->previous &&
         halve_row(ir, statement, paired) &&
         stage_reads(ir->arena, paired).count < stage_reads(ir->arena, statement).count;
}
