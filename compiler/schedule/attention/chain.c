#include "compiler/schedule/attention/chain.h"

#include "compiler/codegen/emit.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

const Expr *held(Ir *ir, Held which) {
  static const char *const names[] = {"dot", "exponential", "top", "total", "product"};
  return call(ir, TYPE_F32, names[which], NULL);
}

bool contains(Arena *arena, const Expr *expr, const Expr *part) {
  ExprList nodes = walk(arena, expr);
  return list_holds(&nodes, part);
}

const Expr *reduce_keys(Ir *ir, const Chain *chain, Op op, Interval keys, const Expr *body) {
  const Expr *key = ir_index(ir, key_level(chain), keys.first, keys.end, "key");
  return simple(ir, op, key, substitute(ir, body, chain->key, key));
}

static const Expr *over_keys(Ir *ir, const Chain *chain, Op op, const Expr *body) {
  return reduce_keys(ir, chain, op, chain->taken, body);
}

static Rewrite *definitions(Ir *ir, const Chain *chain) {
  Rewrite *with = rewrite_create(ir);
  const Expr *terms = times(ir, chain->queries.read, chain->keys.read);
  rewrite_as(with, held(ir, HELD_DOT), simple(ir, OP_SUM, chain->keys.along, terms));
  if (chain->score) {
    const Expr *score = rewrite(with, chain->score), *top = over_keys(ir, chain, OP_MAXIMUM, score);
    rewrite_as(with, held(ir, HELD_TOP), top);
    rewrite_as(with, held(ir, HELD_EXPONENTIAL), simple(ir, OP_EXP, minus(ir, score, top)));
  }
  if (chain->term)
    rewrite_as(with, held(ir, HELD_TOTAL),
               over_keys(ir, chain, OP_SUM, rewrite(with, chain->term)));
  if (chain->weight) {
    const Expr *value = substitute(ir, chain->values.read, chain->values.along, chain->column);
    const Expr *weighted = times(ir, rewrite(with, chain->weight), value);
    rewrite_as(with, held(ir, HELD_PRODUCT), over_keys(ir, chain, OP_SUM, weighted));
  }
  return with;
}

Stage chain_stage(Ir *ir, const Chain *chain) {
  Stage stage = {.schedule = &attention_schedule, .form = chain, .note = chain->tiling.note};
  Rewrite *defining = definitions(ir, chain);
  FOR_EACH (result, chain->results) {
    Reindexing to = reindexing_start(ir);
    FOR_EACH (index, result->indices) reindexing_keep(&to, *index);
    Store store = store_rewrite(defining, result);
    store = store_rewrite(to.rewrite, &store);
    store.indices = stage.rows = to.indices;
    PUSH(ir->arena, stage.stores, store);
  }
  if (chain->fault) {
    Store check = stage.stores.items[0];
    check.mode = STORE_FAULT, check.target = NULL, check.subscripts = NULL;
    check.value = over_keys(ir, chain, OP_MAXIMUM, chain->fault);
    PUSH(ir->arena, stage.stores, check);
  }
  stage.rows.capacity = stage.rows.count = chain->rows.count + (chain->part != NULL);
  return stage;
}
