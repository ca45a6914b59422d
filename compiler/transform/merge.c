#include "compiler/transform/merge.h"

#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "compiler/stage/scan.h"
#include "compiler/transform/cut.h"
#include "compiler/transform/range_checks.h"
#include "compiler/transform/rows.h"
#include "compiler/transform/widen.h"

enum { MOST_STORES = 24 };

bool share_a_target(const Stage *a, const Stage *b) {
  FOR_EACH (store, a->stores)
    if (store->target && stage_writes_buffer(b, store->target->buffer)) return true;
  return false;
}

// No stage writes such a version: it is whatever was last stored in its buffer.
static bool is_named_by_a_loop(const Tensor *tensor) {
  return tensor->kind == TENSOR_CARRIED || tensor->kind == TENSOR_FINAL;
}

static bool reads_results(Arena *arena, const Stage *reader, const Stage *writer) {
  ExprList reads = stage_reads(arena, reader);
  FOR_EACH (read, reads)
    if (stage_writes(writer, (*read)->as.tensor) ||
        (is_named_by_a_loop((*read)->as.tensor) &&
         stage_writes_buffer(writer, (*read)->as.tensor->buffer)))
      return true;
  return false;
}

bool depends_on(Arena *arena, const Stage *later, const Stage *earlier) {
  ExprList reads = stage_reads(arena, earlier);
  FOR_EACH (read, reads)
    if (stage_writes_buffer(later, (*read)->as.tensor->buffer)) return true;
  return share_a_target(later, earlier) || reads_results(arena, later, earlier);
}

bool share_a_read(Arena *arena, const Stage *a, const Stage *b, Levels levels) {
  ExprList ours = stage_reads(arena, a), theirs = stage_reads(arena, b);
  ExprMap read = {.arena = arena};
  FOR_EACH (our, ours) map_put(&read, *our, *our);
  FOR_EACH (their, theirs)
    if (((*their)->needs & levels) == levels && map_get(&read, *their)) return true;
  return false;
}

typedef struct {
  const Stage *producer;
  Levels rows; // of the consumer, among its indices as written
} Forwarding;

// Any other read stays, which rules the merge out.
static const Expr *forward_read(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Forwarding *forwarding = self->context;
  if (expr->op != OP_READ || !stage_writes(forwarding->producer, expr->as.tensor)) return NULL;
  const Tensor *tensor = expr->as.tensor;
  if (tensor->kind == TENSOR_UPDATED || !tensor->value || tensor->value->has_rank) return NULL;
  int indices = 0;
  for (int i = 0; i < expr->count; i++) {
    indices += args[i]->op == OP_INDEX;
    if (args[i]->op != OP_INDEX && !is_integer(tensor->shape[i], 1)) return NULL;
  }
  if (indices < __builtin_popcountll(forwarding->rows)) return NULL;
  Rewrite *inner = rewrite_create(self->ir);
  inner->context = self->context;
  inner->after = forward_read;
  for (int i = 0; i < expr->count; i++) inner->images[i] = args[i];
  return ir_name(rewrite(inner, tensor->value), tensor->name);
}

// The statement with its rows in the order in which it subscripts a result of `producer`, as that
// is the order of the producer's own rows. Scales that are stored transposed then join their
// blocks.
static Stage in_order_of_results(Ir *ir, const Stage *statement, const Stage *producer) {
  if (statement->stores.items[0].indices.count != statement->rows.count) return *statement;
  ExprList reads = stage_reads(ir->arena, statement);
  FOR_EACH (read, reads) {
    ExprList order = {0};
    for (int d = 0; stage_writes(producer, (*read)->as.tensor) && d < (*read)->count; d++)
      if (list_holds(&statement->rows, (*read)->args[d]) && !list_holds(&order, (*read)->args[d]))
        PUSH(ir->arena, order, (*read)->args[d]);
    if (!order.count || order.count != producer->rows.count) continue;
    Reindexing to = reindexing_start(ir);
    FOR_EACH (row, order) reindexing_keep(&to, *row);
    FOR_EACH (row, statement->rows)
      if (!list_holds(&order, *row)) reindexing_keep(&to, *row);
    return reindexing_apply(&to, statement, statement->rows.count);
  }
  return *statement;
}

static bool forward(Compilation *c, const Stage *producer, const Stage *statement, Stage *shaped) {
  Levels rows = is_map(c->arena, shaped) ? 0 : stage_row_levels(shaped);
  Forwarding forwarding = {producer, rows};
  Rewrite *with = rewrite_create(c->ir);
  with->context = &forwarding;
  with->after = forward_read;
  Stage ordered =
      is_map(c->arena, producer) ? *statement : in_order_of_results(c->ir, statement, producer);
  Stage forwarded = stage_rewrite(with, &ordered);
  FOR_EACH (store, forwarded.stores)
    if (store->value->nesting > MOST_CHAINED_REDUCTIONS) return false;
  forwarded = check_ranges_at_their_ends(c->ir, &forwarded);
  *shaped = choose_rows(c->ir, &forwarded);
  *shaped = widen_ragged_reductions(c->ir, shaped);
  return cut_reductions(c, shaped, (CutRule){0}, NULL) &&
         !reads_results(c->arena, shaped, producer);
}

static bool reads_tensor(ExprList reads, const Tensor *tensor) {
  FOR_EACH (read, reads)
    if ((*read)->as.tensor == tensor) return true;
  return false;
}

// A forwarded formula may name lets that its stage has since taken in, and that nothing stores.
static bool reads_a_lost_let(Arena *arena, StageList stages, int at, const Stage *statement,
                             const Stage *forwarded) {
  ExprList reads = stage_reads(arena, forwarded), own = stage_reads(arena, statement),
           producers = stage_reads(arena, &stages.items[at]);
  FOR_EACH (read, reads) {
    const Tensor *tensor = (*read)->as.tensor;
    bool is_there =
        tensor->kind != TENSOR_LET || reads_tensor(own, tensor) || reads_tensor(producers, tensor);
    FOR_EACH (stage, stages) is_there = is_there || stage_writes(stage, tensor);
    if (!is_there) return true;
  }
  return false;
}

// A map can join a stage with fewer rows, if the rest of its indices match a column there.
static bool take_rows_of(Compilation *c, Stage *map, const Stage *other) {
  if (!is_map(c->arena, map)) return false;
  *map = with_rows(c->ir, map, stage_row_levels(other));
  ExprList columns = stage_columns(c->arena, other);
  return list_holds(&columns, store_column(map, &map->stores.items[0]));
}

static bool align_rows(Compilation *c, Stage *a, Stage *b) {
  for (int i = 0; i < a->rows.count && i < b->rows.count; i++)
    if (a->rows.items[i] != b->rows.items[i]) return false;
  if (a->rows.count == b->rows.count) return true;
  return a->rows.count > b->rows.count ? take_rows_of(c, a, b) : take_rows_of(c, b, a);
}

bool merge_stages(Compilation *c, StageList stages, int at, const Stage *statement,
                  const Stage *shaped, Stage *result) {
  Stage later = *shaped;
  Stage earlier = stages.items[at];
  if (earlier.schedule || earlier.stores.count + later.stores.count > MOST_STORES ||
      share_a_target(&earlier, &later))
    return false;
  bool consumes = reads_results(c->arena, &later, &earlier);
  if (consumes && (!forward(c, &earlier, statement, &later) ||
                   reads_a_lost_let(c->arena, stages, at, statement, &later)))
    return false;
  for (int i = at + 1; consumes && i < stages.count; i++)
    if (depends_on(c->arena, &later, &stages.items[i])) return false;
  if (!align_rows(c, &earlier, &later)) return false;
  if (!consumes && !share_a_read(c->arena, &earlier, &later, stage_row_levels(&later)))
    return false;

  Stage merged = {.rows = earlier.rows, .note = earlier.note};
  FOR_EACH (store, earlier.stores) PUSH(c->arena, merged.stores, *store);
  FOR_EACH (store, later.stores) PUSH(c->arena, merged.stores, *store);
  FOR_EACH (store, merged.stores)
    if (!overwrites_safely(c->ir, &merged, store)) return false;
  if (stage_has_scans(c->ir, &merged) && stage_columns(c->arena, &merged).count > 1) return false;
  *result = merged;
  return true;
}
