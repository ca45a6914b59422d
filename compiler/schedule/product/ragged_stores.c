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
  const Expr *zero = ir_integer(ir, 0), *row = ir_index(ir, 0, zero, extent, ragged->name);
  const Expr *each = ir_index(ir, 1, zero, index_end(owner), owner->name);
  Rewrite *trying = rewrite_create(ir);
  trying->images[owner->as.number] = each;
  const Expr *candidate =
      simple(ir, OP_SELECT, is_in_range(trying, ragged, row), each, ir_integer(ir, -1));
  Reindexing to = reindexing_start(ir);
  PUSH(c->arena, to.indices, row);
  ExprList indices = {COPY_ARRAY(c->arena, &row, 1), 1, 1};
  const Tensor *table = scratch_for(c, "owner", indices, simple(ir, OP_MAXIMUM, each, candidate));
  const Expr *found = ir_read(ir, table, &row);
  to.rewrite->images[ragged->as.number] = row;
  to.rewrite->images[owner->as.number] = found;
  FOR_EACH (other, statement->rows)
    if (*other != owner) reindexing_keep(&to, *other);
  const Stage *owned = stored_where(&to, statement, simple(ir, OP_LESS_EQUAL, zero, found));
  Offers grouped = {0};
  offer_grouped(c, owned, &grouped);
  TensorList first = {COPY_ARRAY(c->arena, &table, 1), 1, 1};
  if (grouped.list.count) offer_stage(c->arena, offers, first, *owned);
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
