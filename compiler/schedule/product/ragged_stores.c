#include "compiler/schedule/product/ragged_stores.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/groups.h"
#include "compiler/schedule/product/recognise.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/cut.h"

static const Expr *is_in_range(Rewrite *with, const Expr *index, const Expr *value) {
  Ir *ir = with->ir;
  return both(ir, simple(ir, OP_LESS_EQUAL, rewrite(with, index_low(index)), value),
              below(ir, value, rewrite(with, index_end(index))));
}

static Stage *stored_where(const Reindexing *to, const Stage *statement, const Expr *condition) {
  Ir *ir = to->rewrite->ir;
  Stage *stage = NEW(ir->arena, Stage);
  *stage = reindexing_apply(to, statement, to->indices.count);
  FOR_EACH (store, stage->stores) store->condition = both(ir, condition, store->condition);
  return stage;
}

// As for `c[i, j] = ... for i, j <= i`.
static void offer_masked(Compilation *c, const Stage *statement, const Expr *ragged,
                         Offers *offers) {
  Ir *ir = c->ir;
  const Expr *low = launch_bound(ir, index_low(ragged), false);
  const Expr *end = launch_bound(ir, index_end(ragged), true);
  if (!low || !end) return;
  Reindexing to = reindexing_start(ir);
  FOR_EACH (row, statement->rows) reindexing_keep(&to, *row);
  const Expr *hull = ir_index(ir, ragged->as.number, low, end, ragged->name);
  reindexing_join(&to, &hull, 1);
  const Expr *value = to.rewrite->images[ragged->as.number];
  const Stage *masked = stored_where(&to, statement, is_in_range(to.rewrite, ragged, value));
  Product p;
  const char *note = NULL;
  if (recognise_product(c, masked, &p, &note) || find_ranged_product(c, masked, &p))
    offer_stage(c->arena, offers, (TensorList){0}, *masked);
}

// The ranges of `ragged`, one for each value of `owner`. Their bounds cut its axis into runs.
typedef struct {
  Compilation *c;
  const Expr *owner, *ragged;
  TensorList tables;
} Ranges;

static const Expr *index_below(Ir *ir, int level, const Expr *end, const char *name) {
  return ir_index(ir, level, ir_integer(ir, 0), end, name);
}

static const Expr *bound_count(const Ranges *r) { return scaled(r->c->ir, index_end(r->owner), 2); }

// All the starts are numbered first, and then all the ends.
static const Expr *bound_at(const Ranges *r, const Expr *number) {
  Ir *ir = r->c->ir;
  const Expr *owners = index_end(r->owner);
  return simple(ir, OP_SELECT, below(ir, number, owners),
                substitute(ir, index_low(r->ragged), r->owner, number),
                substitute(ir, index_end(r->ragged), r->owner, minus(ir, number, owners)));
}

// A run is numbered by how many bounds lie at or before its places.
static const Expr *run_at(const Ranges *r, const Expr *place) {
  Ir *ir = r->c->ir;
  const Expr *each = index_below(ir, 1, bound_count(r), "bound");
  const Expr *is_passed = simple(ir, OP_LESS_EQUAL, bound_at(r, each), place);
  return simple(ir, OP_SUM, each, simple_cast(ir, TYPE_I64, is_passed));
}

static const Tensor *add_table(Ranges *r, const char *name, const Expr *index, const Expr *value) {
  ExprList indices = {COPY_ARRAY(r->c->arena, &index, 1), 1, 1};
  const Tensor *table = scratch_for(r->c, name, indices, rewrite(rewrite_create(r->c->ir), value));
  PUSH(r->c->arena, r->tables, table);
  return table;
}

// The last owner whose range holds `row`, or -1. It is looked up by the run, so that the products
// can tell that each group's rows lie together.
static const Expr *owner_of(Ranges *r, const Expr *row) {
  Ir *ir = r->c->ir;
  const Expr *bound = index_below(ir, 0, bound_count(r), "bound");
  const Tensor *opened = add_table(r, "bound_run", bound, run_at(r, bound_at(r, bound)));
  const Expr *run = index_below(ir, 0, shifted(ir, bound_count(r), 1), "run");
  const Expr *each = index_below(ir, 1, index_end(r->owner), r->owner->name);
  const Expr *end = plus(ir, each, index_end(r->owner));
  const Expr *holds = both(ir, simple(ir, OP_LESS_EQUAL, ir_read(ir, opened, &each), run),
                           below(ir, run, ir_read(ir, opened, &end)));
  const Expr *candidate = simple(ir, OP_SELECT, holds, each, ir_integer(ir, -1));
  const Tensor *owners = add_table(r, "run_owner", run, simple(ir, OP_MAXIMUM, each, candidate));
  const Expr *own_run = ir_read(ir, add_table(r, "row_run", row, run_at(r, row)), &row);
  return ir_read(ir, owners, &own_run);
}

// As for `y[t, n] = ... for e, start[e] <= t < start[e + 1], n`. Where ranges overlap, any of the
// values may be the one that stays, so each `t` takes the last `e` that has it.
static void offer_by_owner(Compilation *c, const Stage *statement, const Expr *ragged,
                           Offers *offers) {
  Ir *ir = c->ir;
  const Store *store = statement->stores.items;
  Levels owners = ragged->needs & ~ragged->uses;
  if (statement->stores.count > 1 || __builtin_popcountll(owners) != 1 ||
      (store->condition->uses & owners))
    return;
  const Expr *owner = statement->rows.items[__builtin_ctzll(owners)], *extent = NULL;
  for (int d = 0; d < store->target->rank; d++) {
    if (store->subscripts[d]->uses & owners) return;
    if (store->subscripts[d] == ragged) extent = store->target->shape[d];
  }
  if (!extent) return;
  Ranges ranges = {c, owner, ragged, .tables = {0}};
  const Expr *row = index_below(ir, 0, extent, ragged->name), *found = owner_of(&ranges, row);
  Reindexing to = reindexing_start(ir);
  PUSH(c->arena, to.indices, row);
  to.rewrite->images[ragged->as.number] = row;
  to.rewrite->images[owner->as.number] = found;
  FOR_EACH (other, statement->rows)
    if (*other != owner) reindexing_keep(&to, *other);
  const Stage *owned =
      stored_where(&to, statement, simple(ir, OP_LESS_EQUAL, ir_integer(ir, 0), found));
  Offers grouped = {0};
  offer_grouped(c, owned, &grouped);
  if (grouped.list.count) offer_stage(c->arena, offers, ranges.tables, *owned);
}

void offer_over_rectangle(Compilation *c, const Stage *statement, Offers *offers) {
  const Store *first = statement->stores.items;
  if (!first->value->nesting || first->mode != STORE_SET ||
      first->indices.count != statement->rows.count + 1)
    return;
  FOR_EACH (store, statement->stores)
    if ((store->mode != STORE_SET && store->mode != STORE_FAULT) ||
        !are_same_lists(store->indices, first->indices))
      return;
  const Expr *ragged = innermost(first->indices);
  if (is_led_by_data(c->arena, &ragged, 1))
    offer_by_owner(c, statement, ragged, offers);
  else
    offer_masked(c, statement, ragged, offers);
}
