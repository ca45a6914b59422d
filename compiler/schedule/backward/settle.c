#include "compiler/schedule/backward/settle.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/attention/factor.h"
#include "compiler/schedule/attention/matrix.h"
#include "compiler/schedule/attention/occupancy.h"
#include "compiler/schedule/backward/tiling.h"
#include "compiler/schedule/backward/weights.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/merge.h"

typedef struct {
  Compilation *c;
  Backward *backward;
  TensorList *made; // each is to be filled with its value first
} Settler;

static const Expr *store_first(Settler *s, const Expr *expr, const Expr *along) {
  const Attention *side = s->backward->sides;
  const Expr *scope[MAX_LEVELS] = {0};
  FOR_EACH (row, side->rows) scope[(*row)->as.number] = *row;
  scope[side->rows.count + 1] = side->part;
  scope[key_level(side)] = side->key;
  scope[key_level(side) + 1] = along;
  return cut_out(s->c, expr, scope, s->made);
}

// Stores a reduction that the hooks would repeat, such as the sum of do * o for each query.
static const Expr *store_reduction(Rewrite *self, const Expr *expr) {
  Settler *s = self->context;
  const Attention *side = s->backward->sides;
  if (!is_reduction(expr)) return expr->nesting ? NULL : expr;
  bool is_of_a_score = depends(expr, side->key) && depends(expr, kept_row(side));
  return is_of_a_score ? expr : store_first(s, expr, NULL);
}

static void put_in_rows(Settler *s, Matrix *matrix, Type type) {
  Ir *ir = s->c->ir;
  const Expr *read = matrix->read;
  if (lies_in_rows(ir, *matrix) && element_type(*matrix, type) == type &&
      is_integer(tensor_holds(ir, read->as.tensor, read->args), 1) &&
      !is_led_by_data(ir->arena, read->args, read->count))
    return;
  int made_before = s->made->count;
  matrix->read = store_first(s, read, matrix->along);
  if (s->made->count > made_before) pad_copied_rows(ir, matrix->read, read, type);
}

// Scratch that atomics add to. The version before it holds zeros.
static const Tensor *zeroed_scratch(Settler *s, const ScoreSum *sum, ExprList shape) {
  Compilation *c = s->c;
  Tensor *zeros = scratch_tensor(c, sum->name, TYPE_F32, shape.count, shape.items);
  zeros->indices = spanning_indices(c->ir, zeros);
  zeros->value = ir_real(c->ir, TYPE_F32, 0);
  PUSH(c->arena, *s->made, zeros);
  Tensor *sums = arena_copy(c->arena, zeros, sizeof *zeros);
  sums->kind = TENSOR_UPDATED, sums->number = c->tensor_count++, sums->previous = zeros;
  sums->value = NULL;
  return sums;
}

// The indices that a sum has a value for, their extents, and their values in its statement.
typedef struct {
  ExprList indices, shape, places;
} FreeAxes;

static void add_axis(Arena *arena, FreeAxes *axes, const Expr *index, const Expr *extent,
                     const Expr *place) {
  PUSH(arena, axes->indices, index);
  PUSH(arena, axes->shape, extent);
  PUSH(arena, axes->places, place);
}

// The column comes last.
static void add_free_axes(Ir *ir, const ScoreSum *sum, FreeAxes *axes) {
  for (int is_column = 0; is_column < 2; is_column++)
    for (int i = 0; i < sum->indices.count; i++) {
      const Expr *index = sum->indices.items[i];
      if ((index == sum->column) == is_column && !(sum->summed >> i & 1) && !is_constant(index))
        add_axis(ir->arena, axes, index, sum->extents[i], sum->places[i]);
    }
}

static const Expr *settle_product(Settler *s, Attention *side, const ScoreSum *sum) {
  Ir *ir = s->c->ir;
  const Expr *product = held(ir, HELD_PRODUCT), *read = NULL;
  const Expr *split = s->backward->split;
  Store store = sum->store;
  if (!store.target || split) {
    FreeAxes axes = {0};
    const Expr *share = NULL;
    if (split) {
      share = ir_index(ir, levels_above(sum->whole->needs), index_low(split), index_end(split),
                       "share");
      add_axis(ir->arena, &axes, split, index_end(split), share);
    }
    add_free_axes(ir, sum, &axes);
    store = (Store){
        .target = scratch_tensor(s->c, sum->name, TYPE_F32, axes.shape.count, axes.shape.items),
        .subscripts = axes.indices.items,
        .value = product,
        .condition = ir_bool(ir, true)};
    read = ir_read(ir, store.target, axes.places.items);
    if (split) read = simple(ir, OP_SUM, share, read);
  }
  Rewrite *scaling = rewrite_create(ir);
  rewrite_as(scaling, product, product_of(ir, product, sum->scale));
  store.value = rewrite(scaling, store.value);
  store.indices = list_slice(side->rows, 0, side->rows.count);
  if (split) PUSH(ir->arena, store.indices, split);
  PUSH(ir->arena, store.indices, side->column);
  PUSH(ir->arena, side->results, store);
  return read;
}

static const Expr *settle_crossed(Settler *s, const ScoreSum *sum) {
  Ir *ir = s->c->ir;
  const Attention *side = s->backward->sides;
  const Tensor *crossed = s->backward->crossed = zeroed_scratch(s, sum, crossed_shape(ir, side));
  Rewrite *back = rewrite_create(ir);
  for (int level = 0; level <= key_level(side); level++) back->images[level] = ir_integer(ir, 0);
  FreeAxes axes = {0};
  add_free_axes(ir, sum, &axes);
  for (int i = 0; i < axes.indices.count; i++)
    back->images[axes.indices.items[i]->as.number] = axes.places.items[i];
  const Expr *read = ir_read(ir, crossed, crossed_subscripts(ir, side).items);
  return product_of(ir, rewrite(back, read), sum->scale);
}

static const Expr *settle_table(Settler *s, const ScoreSum *sum, Store *table) {
  Ir *ir = s->c->ir;
  *table = sum->store;
  table->value = sum->weight;
  table->condition = ir_bool(ir, true);
  if (!sum->whole) {
    table->value = product_of(ir, table->value, sum->scale);
    return NULL;
  }
  FreeAxes axes = {0};
  add_free_axes(ir, sum, &axes);
  table->target = zeroed_scratch(s, sum, axes.shape);
  table->subscripts = axes.indices.items;
  table->may_collide = sum->summed != 0;
  return product_of(ir, ir_read(ir, table->target, axes.places.items), sum->scale);
}

static const Expr *occupancy_of(Settler *s) {
  Ir *ir = s->c->ir;
  Attention masked = s->backward->sides[0];
  if (depends(s->backward->mask, masked.part)) return NULL;
  masked.weight =
      simple(ir, OP_SELECT, s->backward->mask, held_dot(ir, 0), ir_real(ir, TYPE_F32, 0));
  return find_occupancy(s->c, &masked, s->made);
}

bool is_filled(StageList stages, const Tensor *tensor) {
  FOR_EACH (stage, stages)
    if (stage_writes(stage, tensor)) return true;
  return false;
}

void settle_backward(Compilation *c, const Gathering *gathering, TensorList *made,
                     StageList *stages, const Expr **reads) {
  Settler s = {c, .backward = arena_copy(c->arena, &gathering->backward, sizeof(Backward)), made};
  Attention *sides = s.backward->sides;
  Rewrite *storing = rewrite_create(c->ir);
  storing->context = &s;
  storing->before = store_reduction;
  Store *table = s.backward->tables.items;
  FOR_EACH (member, gathering->members) {
    ScoreSum sum = member->sum;
    sum.weight = rewrite(storing, sum.weight);
    if (member->role <= AS_SECOND) sides[member->role].weight = sum.weight;
    const Expr **read = &reads[member - gathering->members.items];
    if (member->role == AS_TABLE) *read = settle_table(&s, &sum, table++);
    if (member->role == AS_CROSSED) *read = settle_crossed(&s, &sum);
  }
  for (int n = 0; n < DOTS; n++) {
    put_in_rows(&s, &sides[n].queries, sides[n].type);
    put_in_rows(&s, &sides[n].keys, sides[n].type);
  }
  s.backward->terms = find_score_work(c, s.backward).terms.count;
  sides[0].tiling = sides[1].tiling = choose_backward_tiling(c, s.backward);
  sides[0].occupied = sides[1].occupied = occupancy_of(&s);
  int splits = choose_splits(c, s.backward);
  if (splits > 1)
    s.backward->split = ir_index(c->ir, sides->rows.count + 1, ir_integer(c->ir, 0),
                                 ir_integer(c->ir, splits), "share");
  FOR_EACH (member, gathering->members)
    if (member->role <= AS_SECOND)
      reads[member - gathering->members.items] =
          settle_product(&s, &sides[member->role], &member->sum);
  Stage fused = backward_stage(c->ir, s.backward);
  FOR_EACH (tensor, *made) {
    Stage filling = defining_stage(c, *tensor);
    filling.note = (*tensor)->buffer->purpose;
    if (depends_on(c->arena, &fused, &filling) && !is_filled(*stages, *tensor))
      PUSH(c->arena, *stages, filling);
  }
  PUSH(c->arena, *stages, fused);
}
