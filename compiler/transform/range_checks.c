#include "compiler/transform/range_checks.h"

#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

// A length, known at launch, that `body` compares `index` with; or null.
static const Expr *compared_length(Arena *arena, const Expr *body, const Expr *index) {
  ExprList nodes = walk_all(arena, &body, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_LESS && (*node)->args[0] == index &&
        is_known_at_launch(arena, (*node)->args[1]))
      return (*node)->args[1];
  return NULL;
}

// The maximum of `body` over `index`, with no loop; or null.
static const Expr *tested_at_ends(Ir *ir, const Expr *index, const Expr *body) {
  if (!is_led_by_data(ir->arena, index->args, 2)) return NULL;
  const Expr *length = compared_length(ir->arena, body, index);
  if (!length) length = ir_integer(ir, INT64_MAX); // where an outer check sees to that end
  if (!length || length->range.low < 0) return NULL;
  const Expr *none = ir_constant(ir, TYPE_U32, (Value){0}), *fault = none;
  const Expr *edges[] = {ir_integer(ir, INT64_MIN), ir_integer(ir, 0), length,
                         ir_integer(ir, INT64_MAX)};
  for (int i = 0; i + 1 < COUNT_OF(edges) && !is_integer(edges[i], INT64_MAX); i++) {
    const Expr *stretch = ir_index(ir, index->as.number, edges[i], edges[i + 1], index->name);
    const Expr *there = substitute(ir, body, index, stretch);
    if (there->needs & index->uses) return NULL;
    const Expr *reaches = below(ir, simple(ir, OP_MAX, index_low(index), edges[i]),
                                simple(ir, OP_MIN, index_end(index), edges[i + 1]));
    fault = simple(ir, OP_MAX, fault, simple(ir, OP_SELECT, reaches, there, none));
  }
  return fault;
}

static const Expr *test_ends(Rewrite *self, const Expr *expr, const Expr *const *args) {
  bool is_check = expr->op == OP_MAXIMUM && expr->type == TYPE_U32;
  return is_check ? tested_at_ends(self->ir, args[0], args[1]) : NULL;
}

// A check that is a statement of its own has its ragged range among its indices.
static bool test_last_index(Ir *ir, const Stage *statement, Stage *tested) {
  Store store = statement->stores.items[0];
  if (statement->stores.count > 1 || store.mode != STORE_FAULT ||
      store.indices.count == statement->rows.count || !is_integer(store.condition, 1))
    return false;
  store.value = tested_at_ends(ir, store.indices.items[--store.indices.count], store.value);
  if (!store.value) return false;
  *tested = (Stage){.rows = statement->rows};
  PUSH(ir->arena, tested->stores, store);
  return true;
}

Stage check_ranges_at_their_ends(Ir *ir, const Stage *statement) {
  Stage tested;
  if (test_last_index(ir, statement, &tested)) return tested;
  bool has_loops = false;
  FOR_EACH (store, statement->stores)
    has_loops |= store->value->type == TYPE_U32 && store->value->nesting;
  if (!has_loops) return *statement;
  Rewrite *testing = rewrite_create(ir);
  testing->after = test_ends;
  return stage_rewrite(testing, statement);
}
