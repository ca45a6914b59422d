#include "compiler/transform/blockwise.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "compiler/stage/scan.h"
#include "compiler/transform/rows.h"

enum { LONGEST_BLOCK = 256 };

int longest_block(Arena *arena, const Stage *stage) {
  ExprList nodes = stage_nodes(arena, stage);
  int64_t longest = 0;
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_BLOCKWISE) longest = larger(longest, (*node)->args[1]->range.low);
  return (int)longest;
}

// Null unless the stage has just one column, which runs from 0 to a constant.
static const Expr *fixed_column(Arena *arena, const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (store->mode != STORE_SET || store->may_collide ||
        store->indices.count > stage->rows.count + 1)
      return NULL;
  ExprList columns = stage_columns(arena, stage);
  const Expr *column = columns.count == 1 ? columns.items[0] : NULL;
  return column && is_integer(index_low(column), 0) && is_constant(index_end(column)) ? column
                                                                                      : NULL;
}

static bool has_only_block_reductions(Arena *arena, const Stage *stage, const Expr *member) {
  ExprList nodes = stage_nodes(arena, stage);
  FOR_EACH (it, nodes) {
    const Expr *node = *it;
    bool suits = node->op == OP_MAXIMUM || node->op == OP_MINIMUM || node->op == OP_SUM;
    if (is_reduction(node) && !(suits && node->type == TYPE_F32 && is_row_reduction(stage, node) &&
                                (reduction_body(node)->uses & member->uses)))
      return false;
  }
  return true;
}

static const Expr *make_blockwise(Rewrite *self, const Expr *expr) {
  if (!is_reduction(expr)) return NULL;
  const Expr *args[] = {rewrite(self, reduction_body(expr)), index_end(reduction_index(expr))};
  Payload as = {.bits = 0};
  as.number = (int)expr->op;
  return ir_name(ir_node(self->ir, OP_BLOCKWISE, expr->type, as, 2, args), expr->name);
}

static const Expr *is_first_of_block(Ir *ir, const Expr *column, int64_t length) {
  return simple(ir, OP_EQUAL, modulo(ir, column, length), ir_integer(ir, 0));
}

// The stage along the host's rows, if its own row number `blocks` counts the blocks of those.
static bool along_whole_rows(Ir *ir, const Stage *host, const Expr *column, const Stage *stage,
                             int blocks, Stage *result) {
  const Expr *member = fixed_column(ir->arena, stage);
  int64_t length = member ? index_end(member)->range.low : 0;
  if (length < 2 || length > LONGEST_BLOCK || (length & (length - 1)) ||
      scaled(ir, index_end(stage->rows.items[blocks]), length) != index_end(column) ||
      !has_only_block_reductions(ir->arena, stage, member))
    return false;
  Reindexing to = reindexing_start(ir);
  for (int i = 0; i < host->rows.count; i++) {
    const Expr *own = stage->rows.items[i + (i >= blocks)];
    if (index_end(own) != index_end(host->rows.items[i])) return false;
    PUSH(ir->arena, to.indices, to.rewrite->images[own->as.number] = host->rows.items[i]);
  }
  PUSH(ir->arena, to.indices, column);
  to.rewrite->images[blocks] = divided(ir, column, length);
  to.rewrite->images[member->as.number] = modulo(ir, column, length);
  to.rewrite->before = make_blockwise;
  *result = reindexing_apply(&to, stage, host->rows.count);
  for (int i = 0; i < stage->stores.count; i++) {
    Store *store = &result->stores.items[i];
    if (!store_column(stage, &stage->stores.items[i]))
      store->condition = both(ir, store->condition, is_first_of_block(ir, column, length));
  }
  return true;
}

// `later` has the host's rows, and takes what that stores at the same place from registers.
static bool append(Compilation *c, const Stage *host, const Expr *column, Stage later,
                   Stage *joined) {
  Ir *ir = c->ir;
  int length = longest_block(c->arena, host);
  Rewrite *with = rewrite_create(ir);
  *joined = (Stage){.rows = host->rows};
  FOR_EACH (store, host->stores) {
    if (stage_writes_buffer(&later, store->target->buffer)) return false;
    if (is_integer(store->condition, 1) ||
        (length && store->condition == is_first_of_block(ir, column, length)))
      rewrite_as(with, ir_read(ir, store->target, store->subscripts), store->value);
    PUSH(c->arena, joined->stores, *store);
  }
  later = stage_rewrite(with, &later);
  ExprList reads = stage_reads(c->arena, &later);
  FOR_EACH (read, reads)
    if (stage_writes(host, (*read)->as.tensor)) return false;
  FOR_EACH (store, later.stores) PUSH(c->arena, joined->stores, *store);
  FOR_EACH (store, joined->stores)
    if (!overwrites_safely(ir, joined, store)) return false;
  return fixed_column(c->arena, joined) == column && !stage_has_scans(ir, joined);
}

bool join_blockwise(Compilation *c, const Stage *host, const Stage *later, Stage *joined) {
  int rows = host->rows.count, more = later->rows.count - rows;
  if (!rows || more < 1 || more > 2) return false;
  const Expr *column = fixed_column(c->arena, host);
  if (!column || !row_reductions(c->arena, host).count) return false;
  Stage blocked = *later, along;
  if (is_map(c->arena, later)) {
    if (!longest_block(c->arena, host)) return false;
    blocked = with_rows(c->ir, later, stage_row_levels(later) >> 1);
    if (more == 1)
      return are_same_lists(blocked.rows, host->rows) && append(c, host, column, blocked, joined);
  }
  for (int blocks = rows; blocks >= 0 && blocked.rows.count == rows + 1; blocks--)
    if (along_whole_rows(c->ir, host, column, &blocked, blocks, &along) &&
        append(c, host, column, along, joined))
      return true;
  return false;
}
