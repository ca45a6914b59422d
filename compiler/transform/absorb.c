#include "compiler/transform/absorb.h"

#include "compiler/ir/range.h"

static bool is_a_plain_map(Arena *arena, const Stage *stage) {
  if (stage->schedule || stage->body || stage->groups || stage->live_rows || stage->long_rows)
    return false;
  FOR_EACH (store, stage->stores)
    if (store->indices.count != stage->rows.count) return false;
  ExprList roots = stage_roots(arena, stage);
  FOR_EACH (root, roots)
    if ((*root)->nesting) return false;
  return true;
}

// Whether the rows go through all of the tensor, in its own order. None stands for an extent of 1.
static bool is_at_own_point(const Stage *stage, const Expr *read) {
  const Tensor *tensor = read->as.tensor;
  int row = 0;
  for (int d = 0; d < tensor->rank; d++) {
    if (is_integer(tensor->shape[d], 1) && is_integer(read->args[d], 0)) continue;
    if (row == stage->rows.count || read->args[d] != stage->rows.items[row++] ||
        index_end(read->args[d]) != tensor->shape[d] || tensor->shape[d]->range.low < 1)
      return false;
  }
  return row && row == stage->rows.count;
}

// The scattered lets that the stage reads, unless it reads one elsewhere too, or in two versions.
static BufferList lets_to_absorb(Arena *arena, const Stage *stage) {
  ExprList reads = stage_reads(arena, stage);
  BufferList lets = {0};
  FOR_EACH (read, reads) {
    const Tensor *tensor = (*read)->as.tensor;
    if (tensor->kind != TENSOR_UPDATED || !is_local_scratch(tensor->buffer)) continue;
    if (!is_at_own_point(stage, *read) || type_info[tensor->type].computed != tensor->type ||
        holds_buffer(lets, tensor->buffer))
      return (BufferList){0};
    PUSH(arena, lets, tensor->buffer);
  }
  return lets;
}

static bool writes_any(const Stage *stage, BufferList buffers) {
  FOR_EACH (buffer, buffers)
    if (stage_writes_buffer(stage, *buffer)) return true;
  return false;
}

static int reads_of(Arena *arena, const Stage *stage, BufferList buffers) {
  int count = 0;
  for (int i = 0; i < stage->body_count; i++) count += reads_of(arena, &stage->body[i], buffers);
  ExprList reads = stage_reads(arena, stage);
  FOR_EACH (read, reads) count += holds_buffer(buffers, (*read)->as.tensor->buffer);
  return count;
}

// It either starts the lets or updates them, and stores nothing else.
static bool can_be_a_step(Arena *arena, const Stage *stage, BufferList lets) {
  int starts = 0;
  FOR_EACH (store, stage->stores) {
    if (!store->target) continue;
    if (!holds_buffer(lets, store->target->buffer)) return false;
    if (store->target->kind == TENSOR_UPDATED) continue;
    if (store->target->previous || !is_constant(store->value)) return false;
    starts++;
  }
  return is_a_plain_map(arena, stage) && (!starts || starts == stage->stores.count);
}

// Whether stages from `first` to `last` leave alone all that the first reads.
static bool can_wait(Arena *arena, const Stage *first, const Stage *last) {
  ExprList reads = stage_reads(arena, first);
  for (const Stage *later = first; later <= last; later++)
    FOR_EACH (read, reads)
      if (later->body || stage_writes_buffer(later, (*read)->as.tensor->buffer)) return false;
  return true;
}

bool absorb_scatters(Compilation *c, StageList stages, int reader, Stage *absorbing, bool *taken) {
  Arena *arena = c->arena;
  const Stage *map = &stages.items[reader];
  BufferList lets = map->schedule ? (BufferList){0} : lets_to_absorb(arena, map);
  if (!lets.count || !is_a_plain_map(arena, map) || writes_any(map, lets) ||
      reads_of(arena, map, lets) != lets.count)
    return false;
  FOR_EACH (store, map->stores)
    if (store->mode == STORE_ATOMIC) return false;
  StageList steps = {0};
  int starts = 0;
  for (int i = 0; i < stages.count; i++) {
    const Stage *stage = &stages.items[i];
    if (i != reader && reads_of(arena, stage, lets)) return false;
    if (!(taken[i] = writes_any(stage, lets))) continue;
    if (i > reader || !can_be_a_step(arena, stage, lets) || !can_wait(arena, stage, map))
      return false;
    FOR_EACH (store, stage->stores)
      starts += store->target && store->target->kind != TENSOR_UPDATED;
    PUSH(arena, steps, *stage);
  }
  *absorbing = *map;
  absorbing->steps = steps.items;
  absorbing->step_count = steps.count;
  absorbing->division = NULL;
  return starts == lets.count;
}
