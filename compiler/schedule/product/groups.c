#include "compiler/schedule/product/groups.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/recognise.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/cut.h"

enum { LOWEST_TILE = 16, HIGHEST_TILE = 128, COUNTED_TOGETHER = 256, DEEPEST = 8 };

// The subscript by which a row chooses, and the dimension that it chooses from.
typedef struct {
  const Expr *key, *choices;
} RowChoice;

typedef struct {
  Compilation *c;
  Ir *ir;
  RowChoice choice;
  ExprList rows;            // that the key uses, which count as one
  const Expr *row_count;    // of those together
  const Expr *group_count;  // the choices, and a group at each end for keys that are outside them
  int height;               // of a tile
  const Tensor *starts;     // [group]: its first row, if the rows are in order; otherwise null
  const Tensor *preceding;  // [group, chunk]: its rows in earlier chunks, if they are not
  const Tensor *first_tile; // [group]
  const Expr *chosen;       // the key of the tile at hand
  Offer offer;
} Grouping;

// A matrix that spans the sum and some rows, and is chosen by the other rows alone.
static RowChoice choice_in_read(Arena *arena, const Expr *read, Levels rows) {
  for (int d = 0; d < read->count; d++) {
    const Expr *key = read->args[d];
    Levels others = 0;
    for (int i = 0; i < read->count; i++) others |= i == d ? 0 : read->args[i]->uses;
    if (key->op != OP_INDEX && key->uses && !(key->needs & ~rows) && !(key->uses & others) &&
        (others & rows) && (others & ~rows) && is_led_by_data(arena, &key, 1))
      return (RowChoice){key, read->as.tensor->shape[d]};
  }
  return (RowChoice){0};
}

static RowChoice choice_in(Arena *arena, const Expr *reduction, Levels rows) {
  ExprList depth = {0};
  const Expr *term = nest_term(arena, reduction, &depth);
  ExprList nodes = walk_all(arena, &term, 1, outside_reductions, NULL);
  RowChoice choice = {0};
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && !choice.key) choice = choice_in_read(arena, *node, rows);
  return choice;
}

// Whether `expr` never falls as `index` grows, whatever the data, as a count of offsets does.
static bool never_falls(const Expr *expr, Levels index, int depth) {
  const Expr *const *args = expr->args;
  if (!(expr->uses & index)) return true;
  if (depth++ > DEEPEST || type_is_float(expr->type)) return false;
  switch (expr->op) {
  case OP_INDEX: return true;
  case OP_CAST:
    return range_fits(args[0]->range, expr->as.target) && never_falls(args[0], index, depth);
  case OP_MIN:
  case OP_MAX: return never_falls(args[0], index, depth) && never_falls(args[1], index, depth);
  case OP_ADD:
  case OP_SUBTRACT: {
    bool shifts_a_count = args[0]->op == OP_SUM && range_within(args[1]->range, -1, 1);
    return !(args[1]->uses & index) && (shifts_a_count || !range_may_wrap(expr)) &&
           never_falls(args[0], index, depth);
  }
  case OP_LESS:
  case OP_LESS_EQUAL: return !(args[0]->uses & index) && never_falls(args[1], index, depth);
  case OP_GREATER:
  case OP_GREATER_EQUAL: return !(args[1]->uses & index) && never_falls(args[0], index, depth);
  case OP_SUM:
    return !(args[0]->needs & index) && range_within(args[1]->range, 0, 1) &&
           never_falls(args[1], index, depth);
  case OP_READ: {
    const Tensor *let = expr->as.tensor;
    return let->kind == TENSOR_LET && let->value && let->rank == 1 && args[0]->op == OP_INDEX &&
           index_end(args[0]) == let->shape[0] && never_falls(let->value, level_bit(0), depth);
  }
  default: return false;
  }
}

// If the key is looked up in a table by a subscript that never falls, the choice of that subscript,
// whose groups need no sorting. Otherwise a null key.
static RowChoice choice_of_run(Arena *arena, RowChoice choice) {
  const Expr *key = choice.key;
  while (key && key->op == OP_CAST) key = key->args[0];
  if (!key || key->op != OP_READ || key->count != 1) return (RowChoice){0};
  const Expr *run = key->args[0];
  bool is_in_order = __builtin_popcountll(run->uses) == 1 && is_led_by_data(arena, &run, 1) &&
                     never_falls(run, run->uses, 0);
  return is_in_order ? (RowChoice){run, key->as.tensor->shape[0]} : (RowChoice){0};
}

static const Expr *clamped(Ir *ir, const Expr *value, int64_t low, const Expr *high) {
  return simple(ir, OP_MAX, simple(ir, OP_MIN, value, high), ir_integer(ir, low));
}

static const Expr *group_of_row(const Grouping *g, const Expr *row) {
  Rewrite *at = rewrite_create(g->ir);
  unflatten(at, row, g->rows.items, g->rows.count);
  return shifted(g->ir, clamped(g->ir, rewrite(at, g->choice.key), -1, g->choice.choices), 1);
}

static const Expr *index_below(const Grouping *g, int level, const Expr *end, const char *name) {
  return ir_index(g->ir, level, ir_integer(g->ir, 0), end, name);
}

static const Expr *count_where(Ir *ir, const Expr *index, const Expr *condition) {
  return simple(ir, OP_SUM, index, simple_cast(ir, TYPE_I64, condition));
}

// `second` is null for a table of one dimension.
static const Tensor *add_table(Grouping *g, const char *name, const Expr *first, const Expr *second,
                               const Expr *value) {
  ExprList indices = {0};
  PUSH(g->ir->arena, indices, first);
  if (second) PUSH(g->ir->arena, indices, second);
  const Tensor *table = scratch_for(g->c, name, indices, rewrite(rewrite_create(g->ir), value));
  PUSH(g->ir->arena, g->offer.first, table);
  return table;
}

static const Expr *entry(const Grouping *g, const Tensor *table, const Expr *i, const Expr *j) {
  return ir_read(g->ir, table, (const Expr *[]){i, j});
}

static const Expr *group_size(const Grouping *g, const Expr *group) {
  Ir *ir = g->ir;
  if (g->preceding) return entry(g, g->preceding, group, shifted(ir, g->preceding->shape[1], -1));
  return minus(ir, entry(g, g->starts, shifted(ir, group, 1), NULL),
               entry(g, g->starts, group, NULL));
}

static void find_starts(Grouping *g) {
  Ir *ir = g->ir;
  const Expr *group = index_below(g, 0, shifted(ir, g->group_count, 1), "group");
  const Expr *row = index_below(g, 1, g->row_count, "row");
  g->starts = add_table(g, "group_start", group, NULL,
                        count_where(ir, row, below(ir, group_of_row(g, row), group)));
}

static void count_in_chunks(Grouping *g) {
  Ir *ir = g->ir;
  const Expr *chunks = divided_up(ir, g->row_count, COUNTED_TOGETHER);
  const Expr *group = index_below(g, 0, g->group_count, "group");
  const Expr *chunk = index_below(g, 1, chunks, "chunk");
  const Expr *within = index_below(g, 2, ir_integer(ir, COUNTED_TOGETHER), "row");
  const Expr *row = plus(ir, scaled(ir, chunk, COUNTED_TOGETHER), within);
  const Expr *belongs =
      both(ir, below(ir, row, g->row_count), simple(ir, OP_EQUAL, group_of_row(g, row), group));
  const Tensor *counts =
      add_table(g, "group_count", group, chunk, count_where(ir, within, belongs));
  const Expr *end = index_below(g, 1, shifted(ir, chunks, 1), "chunk");
  const Expr *earlier = index_below(g, 2, end, "earlier");
  g->preceding = add_table(g, "group_preceding", group, end,
                           simple(ir, OP_SUM, earlier, entry(g, counts, group, earlier)));
}

static void number_tiles(Grouping *g) {
  Ir *ir = g->ir;
  const Expr *group = index_below(g, 0, shifted(ir, g->group_count, 1), "group");
  const Expr *earlier = index_below(g, 1, group, "earlier");
  const Expr *size = clamped(ir, group_size(g, earlier), 0, g->row_count);
  g->first_tile = add_table(g, "group_tile", group, NULL,
                            simple(ir, OP_SUM, earlier, divided_up(ir, size, g->height)));
}

// A counting sort. Gives the table of the row at each place in the tiles, whose gaps are not set.
static const Tensor *sort_rows(Grouping *g, const Expr *tiles) {
  Ir *ir = g->ir;
  const Expr *row = index_below(g, 0, g->row_count, "row"), *group = group_of_row(g, row);
  const Expr *chunk = divided(ir, row, COUNTED_TOGETHER);
  const Expr *within = index_below(g, 1, ir_integer(ir, COUNTED_TOGETHER), "other");
  const Expr *other = plus(ir, scaled(ir, chunk, COUNTED_TOGETHER), within);
  const Expr *precedes =
      both(ir, below(ir, other, row), simple(ir, OP_EQUAL, group_of_row(g, other), group));
  const Expr *rank =
      plus(ir, entry(g, g->preceding, group, chunk), count_where(ir, within, precedes));
  const Expr *place = plus(ir, scaled(ir, entry(g, g->first_tile, group, NULL), g->height), rank);
  const Expr *places = scaled(ir, tiles, g->height);
  const Tensor *order =
      scratch_tensor(g->c, "group_order", TYPE_I64, 1, COPY_ARRAY(ir->arena, &places, 1));
  Stage sorting = {0};
  PUSH(ir->arena, sorting.rows, row);
  PUSH(ir->arena, sorting.stores,
       (Store){.target = order,
               .indices = sorting.rows,
               .subscripts = COPY_ARRAY(ir->arena, &place, 1),
               .value = row,
               .condition = ir_bool(ir, true)});
  PUSH(ir->arena, g->offer.stages, sorting);
  return order;
}

// Gives the row at place `within` of `tile`, and sets whether there is one, and `g->chosen`.
static const Expr *row_in_tile(Grouping *g, const Expr *tile, const Expr *within,
                               const Expr **is_filled) {
  Ir *ir = g->ir;
  const Expr *each = index_below(g, 1, g->group_count, "group");
  const Expr *end_tile = entry(g, g->first_tile, shifted(ir, each, 1), NULL);
  const Expr *group = count_where(ir, each, simple(ir, OP_LESS_EQUAL, end_tile, tile));
  const Expr *passed = scaled(ir, minus(ir, tile, entry(g, g->first_tile, group, NULL)), g->height);
  const Tensor *keys = add_table(g, "tile_key", tile, NULL, shifted(ir, group, -1));
  const Tensor *left =
      add_table(g, "tile_rows", tile, NULL, minus(ir, group_size(g, group), passed));
  g->chosen = clamped(ir, entry(g, keys, tile, NULL), -1, g->choice.choices);
  *is_filled =
      below(ir, within, clamped(ir, entry(g, left, tile, NULL), 0, ir_integer(ir, g->height)));
  if (g->starts) {
    const Tensor *firsts =
        add_table(g, "tile_start", tile, NULL, plus(ir, entry(g, g->starts, group, NULL), passed));
    return plus(ir, clamped(ir, entry(g, firsts, tile, NULL), 0, g->row_count), within);
  }
  const Expr *place = plus(ir, scaled(ir, tile, g->height), within);
  const Expr *row = entry(g, sort_rows(g, index_end(tile)), place, NULL);
  row = simple(ir, OP_SELECT, *is_filled, row, ir_integer(ir, 0));
  return clamped(ir, row, 0, shifted(ir, g->row_count, -1));
}

// A tile's key is clamped, so it stands for its rows' only as a subscript of the dimension that
// they choose from, and in tests of whether it is inside that.
static bool takes_clamped_key(const RowChoice *choice, const Expr *expr, int operand) {
  if (expr->args[operand] != choice->key) return false;
  if (expr->op == OP_READ) return expr->as.tensor->shape[operand] == choice->choices;
  bool is_first = expr->op == OP_LESS || expr->op == OP_GREATER_EQUAL;
  bool is_second = expr->op == OP_GREATER || expr->op == OP_LESS_EQUAL;
  if (!(operand ? is_second : is_first)) return false;
  return is_integer(expr->args[!operand], 0) || expr->args[!operand] == choice->choices;
}

static const Expr *choose_by_tile(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Grouping *g = self->context;
  if (expr->op != OP_READ && op_info[expr->op].form != FORM_COMPARISON) return NULL;
  for (const Rewrite *scope = self; scope; scope = scope->outer)
    if (scope->bound & g->choice.key->uses) return NULL;
  const Expr **chosen = COPY_ARRAY(self->ir->arena, args, expr->count);
  for (int d = 0; d < expr->count; d++)
    if (takes_clamped_key(&g->choice, expr, d)) chosen[d] = g->chosen;
  return simple_like(self->ir, expr, chosen);
}

static Stage tile_by_group(Grouping *g, const Stage *statement) {
  Ir *ir = g->ir;
  // Each group that has rows may leave one tile part empty.
  const Expr *tiles = plus(ir, divided(ir, g->row_count, g->height),
                           simple(ir, OP_MIN, g->group_count, g->row_count));
  const Expr *tile = index_below(g, 0, tiles, "tile"), *is_filled;
  const Expr *within = index_below(g, 1, ir_integer(ir, g->height), innermost(g->rows)->name);
  Reindexing to = reindexing_start(ir);
  PUSH(ir->arena, to.indices, tile);
  PUSH(ir->arena, to.indices, within);
  unflatten(to.rewrite, row_in_tile(g, tile, within, &is_filled), g->rows.items, g->rows.count);
  FOR_EACH (row, statement->rows)
    if (!list_holds(&g->rows, *row)) reindexing_keep(&to, *row);
  to.rewrite->context = g;
  to.rewrite->after = choose_by_tile;
  Stage tiled = reindexing_apply(&to, statement, to.indices.count);
  FOR_EACH (store, tiled.stores) store->condition = both(ir, is_filled, store->condition);
  return tiled;
}

static void offer_tiled(Compilation *c, const Stage *statement, RowChoice choice, Offers *offers) {
  Ir *ir = c->ir;
  Grouping g = {c, ir, choice, .group_count = shifted(ir, choice.choices, 2),
                .height = LOWEST_TILE};
  FOR_EACH (row, statement->rows)
    if ((*row)->uses & choice.key->uses) PUSH(c->arena, g.rows, *row);
  g.row_count = point_count(ir, g.rows.items, g.rows.count);
  double rows = typical_points(ir, g.rows), mean = rows / typical_value(ir, choice.choices);
  if (rows < LOWEST_TILE) return;
  while (g.height < HIGHEST_TILE && (g.height < 1.5 * mean || !is_constant(choice.choices)))
    g.height *= 2;
  if (g.rows.count == 1 && never_falls(choice.key, choice.key->uses, 0))
    find_starts(&g);
  else
    count_in_chunks(&g);
  number_tiles(&g);
  Stage *tiled = NEW(c->arena, Stage);
  *tiled = tile_by_group(&g, statement);
  Product p;
  const char *note = NULL;
  if (!recognise_product(c, tiled, &p, &note)) return;
  PUSH(c->arena, g.offer.stages, *tiled);
  PUSH(c->arena, offers->list, g.offer);
}

// For a sum whose terms count only where `key == row`, with the key from data and of the term
// alone, gives the key and sets the row.
static const Expr *key_of_terms(Arena *arena, const Expr *sum, const Expr **row) {
  const Expr *index = reduction_index(sum), *term = reduction_body(sum);
  if (sum->op != OP_SUM || term->op != OP_SELECT || term->args[0]->op != OP_EQUAL ||
      !is_real(term->args[2], 0) || !is_rectangular(arena, index))
    return NULL;
  for (int i = 0; i < 2; i++) {
    const Expr *key = term->args[0]->args[i];
    *row = term->args[0]->args[!i];
    if ((*row)->op == OP_INDEX && *row != index && key->needs == index->uses &&
        is_led_by_data(arena, &key, 1))
      return key;
  }
  return NULL;
}

static Stage replaced(const Stage *statement, Ir *ir, const Expr *old, const Expr *new) {
  Rewrite *with = rewrite_create(ir);
  rewrite_as(with, old, new);
  return stage_rewrite(with, statement);
}

// With tiles of one row, the sort leaves no gaps.
static void offer_sorted_sum(Compilation *c, const Stage *statement, const Expr *sum,
                             Offers *offers) {
  Ir *ir = c->ir;
  const Expr *row, *key = key_of_terms(c->arena, sum, &row), *index = reduction_index(sum);
  if (!key) return;
  Grouping g = {c,
                ir,
                {key, index_end(row)},
                .row_count = index_extent(ir, index),
                .group_count = shifted(ir, index_end(row), 2),
                .height = 1};
  PUSH(c->arena, g.rows, index);
  count_in_chunks(&g);
  number_tiles(&g);
  const Expr *bounds[2];
  for (int i = 0; i < 2; i++)
    bounds[i] = clamped(ir, entry(&g, g.first_tile, shifted(ir, row, 1 + i), NULL), 0, g.row_count);
  const Expr *place = ir_index(ir, index->as.number, bounds[0], bounds[1], index->name);
  const Expr *source = entry(&g, sort_rows(&g, g.row_count), place, NULL);
  source = plus(ir, clamped(ir, source, 0, shifted(ir, g.row_count, -1)), index_low(index));
  const Expr *term = substitute(ir, reduction_body(sum)->args[1], index, source);
  PUSH(c->arena, g.offer.stages, replaced(statement, ir, sum, simple(ir, OP_SUM, place, term)));
  Product p;
  if (find_ranged_product(c, &g.offer.stages.items[1], &p)) PUSH(c->arena, offers->list, g.offer);
}

// Offers to store `part` of the reduction's term first.
static void offer_cut(Compilation *c, const Stage *statement, const Expr *reduction,
                      const Expr *part, Offers *offers) {
  ExprList depth = {0};
  const Expr *term = nest_term(c->arena, reduction, &depth), *scope[MAX_LEVELS] = {0};
  FOR_EACH (index, statement->rows) scope[(*index)->as.number] = *index;
  FOR_EACH (index, depth) scope[(*index)->as.number] = *index;
  TensorList made = {0};
  const Expr *read = cut_out(c, part, scope, &made);
  if (!read) return;
  Rewrite *with = rewrite_create(c->ir);
  rewrite_as(with, part, read);
  rewrite_as(with, reduction, nest_over(c->ir, reduction->op, depth, rewrite(with, term)));
  offer_stage(c->arena, offers, made, stage_rewrite(with, statement));
}

// A grouped product in the term, as where the results of a row's experts are weighed; or null.
static const Expr *inner_grouped_product(Arena *arena, const Expr *reduction, Levels rows) {
  if (reduction->nesting < 2) return NULL;
  ExprList depth = {0};
  const Expr *term = nest_term(arena, reduction, &depth);
  ExprList nodes = walk_all(arena, &term, 1, outside_reductions, NULL);
  rows |= levels_of(depth);
  FOR_EACH (node, nodes)
    if (is_reduction(*node) && (*node)->uses == rows && choice_in(arena, *node, rows).key)
      return *node;
  return NULL;
}

void offer_grouped(Compilation *c, const Stage *statement, Offers *offers) {
  const Expr *value = statement->stores.items[0].value;
  if (!value->nesting || statement->rows.count < 2 || statement->rows.count == MAX_RANK) return;
  FOR_EACH (store, statement->stores)
    if ((store->mode != STORE_SET && store->mode != STORE_FAULT) ||
        store->indices.count != statement->rows.count)
      return;
  Levels rows = stage_row_levels(statement);
  ExprList nodes = walk_all(c->arena, &value, 1, outside_reductions, NULL);
  int offered = offers->list.count;
  FOR_EACH (node, nodes) {
    if (!is_reduction(*node) || (*node)->uses != rows || offers->list.count > offered) continue;
    RowChoice choice = choice_in(c->arena, *node, rows), by_run = choice_of_run(c->arena, choice);
    if (by_run.key && by_run.key->nesting)
      offer_cut(c, statement, *node, by_run.key, offers);
    else if (by_run.key)
      offer_tiled(c, statement, by_run, offers);
    const Expr *first = choice.key ? choice.key : inner_grouped_product(c->arena, *node, rows);
    if (first && first->nesting)
      offer_cut(c, statement, *node, first, offers);
    else if (first)
      offer_tiled(c, statement, choice, offers);
    else
      offer_sorted_sum(c, statement, *node, offers);
  }
}
