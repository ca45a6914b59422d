#include "compiler/schedule/loop/hoist.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/recent.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/schedule/loop/team.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/limit.h"
#include "compiler/stage/passes.h"
#include "runtime/base/text.h"

#include <math.h>

enum { ENOUGH_PARTS = 128, MOST_SUMS = 16 };

static int count_writers(StageList stages, const Buffer *buffer) {
  int count = 0;
  FOR_EACH (stage, stages)
    count += stage_writes_buffer(stage, buffer) + count_writers(stage_body(stage), buffer);
  return count;
}

static int count_reads(Arena *arena, StageList stages, const Buffer *buffer) {
  int count = 0;
  FOR_EACH (stage, stages) {
    ExprList nodes = stage->loop ? walk(arena, stage->passes) : stage_reads(arena, stage);
    FOR_EACH (node, nodes) count += (*node)->op == OP_READ && (*node)->as.tensor->buffer == buffer;
    count += count_reads(arena, stage_body(stage), buffer);
  }
  return count;
}

// The `e` of `x = x + e`, or null. The sum is not rounded to a narrower type in each pass.
static const Expr *added_term(Ir *ir, const Store *store) {
  const Expr *value = store->value;
  if (!store->target->previous || store->target->kind == TENSOR_UPDATED) return NULL;
  const Expr *old = ir_read(ir, store->target->previous, store->subscripts), *term = NULL;
  if (value->op == OP_ADD && (value->args[0] == old || value->args[1] == old))
    term = value->args[value->args[0] == old];
  if (value->op == OP_SUBTRACT && value->args[0] == old)
    term = simple(ir, OP_NEGATE, value->args[1]);
  if (value->op == OP_FMA && value->args[2] == old)
    term = times(ir, value->args[0], value->args[1]);
  ExprList nodes = term ? walk(ir->arena, term) : (ExprList){0};
  return list_holds(&nodes, old) ? NULL : term;
}

static bool can_follow_the_loop(Ir *ir, const Stage *loop, const Stage *statement) {
  const Store *store = statement->stores.items;
  if (statement->stores.count != 1 || store->mode != STORE_SET || !store->value->nesting ||
      stage_has_rank(statement) || count_writers(stage_body(loop), store->target->buffer) != 1)
    return false;
  ExprList reads = stage_reads(ir->arena, statement);
  FOR_EACH (read, reads) {
    const Tensor *tensor = (*read)->as.tensor;
    if (count_writers(stage_body(loop), tensor->buffer) &&
        (tensor->rank == MAX_RANK || mentions(ir->arena, *read, loop->pass)))
      return false;
  }
  int own_reads = count_reads(ir->arena, stage_body(loop), store->target->buffer);
  if (added_term(ir, store)) return own_reads == 1;
  Step writer = {.store = *store};
  return !own_reads && slice_writer(ir->arena, &(Step){loop->pass, .body = {&writer, 1, 1}},
                                    store->target->buffer);
}

// A sum that lacks an axis is left to the first part along it, so only its own parts count.
static double parts_without(Compilation *c, const Region *region, const bool *is_hoisted) {
  Stage loop = *region->statements.items;
  StageList body = {0};
  for (int i = 0; i < loop.body_count; i++)
    if (!is_hoisted[i]) PUSH(c->arena, body, loop.body[i]);
  loop.body = body.items;
  loop.body_count = body.count;
  const Nest *nest = find_nest(c, &(Region){{&loop, 1, 1}, region->outside, region->depth},
                               PARTS_OF_TENSORS, false);
  if (!nest) return 0;
  double fewest = typical_parts(nest);
  FOR_EACH (step, nest->steps.items[nest->steps.count - 1].body) {
    const State *state = step->store.target ? state_of(nest, step->store.target) : NULL;
    if (!state || state->is_read || !step->store.value->nesting) continue;
    double parts = 1;
    for (int axis = 0; axis < nest->axes.count; axis++)
      if (step->axes >> axis & 1)
        parts *= typical_value(c->ir, axis_extent(nest->axes.items[axis]));
    fewest = fmin(fewest, parts);
  }
  return fewest;
}

// A sum stays in the loop if enough parts are left with it. Null if all stay.
static const bool *choose_sums(Compilation *c, const Region *region) {
  const Stage *loop = region->statements.items;
  bool *is_hoisted = NEW_ARRAY(c->arena, bool, loop->body_count);
  int count = 0;
  for (int i = 0; i < loop->body_count && count < MOST_SUMS; i++)
    count += is_hoisted[i] = can_follow_the_loop(c->ir, loop, &loop->body[i]);
  double wanted = count ? fmin(parts_without(c, region, is_hoisted), ENOUGH_PARTS) : 0;
  for (int i = 0; i < loop->body_count; i++) {
    if (!is_hoisted[i]) continue;
    is_hoisted[i] = false;
    is_hoisted[i] = parts_without(c, region, is_hoisted) < wanted;
    count -= !is_hoisted[i];
  }
  return count ? is_hoisted : NULL;
}

typedef struct {
  const Tensor *version, *log;
} Log;

typedef struct {
  Compilation *c;
  const Stage *loop;
  StageList body;
  LIST(Log) logs;
  bool fits;
} Hoister;

// Adds to the body, where the version is current, a statement that keeps it for each pass.
static const Tensor *log_of(Hoister *hoister, const Tensor *version) {
  FOR_EACH (log, hoister->logs)
    if (log->version == version) return log->log;
  Compilation *c = hoister->c;
  Store store = {.indices = spanning_indices(c->ir, version), .condition = ir_bool(c->ir, true)};
  ExprList shape = {0}, subscripts = {0};
  PUSH(c->arena, shape, most_in_any_pass(c->ir, hoister->loop->passes));
  PUSH(c->arena, subscripts, hoister->loop->pass);
  FOR_EACH (index, store.indices) {
    PUSH(c->arena, shape, index_end(*index));
    PUSH(c->arena, subscripts, *index);
  }
  Tensor *log = scratch_tensor(c, JOIN(c->arena, version->name, "_log"), version->type, shape.count,
                               shape.items);
  log->kind = TENSOR_UPDATED;
  log->is_slice = log->buffer->crosses_a_loop = true;
  log->loop = hoister->loop->loop;
  hoister->fits &= fits_scratch(c, log);
  store.target = log;
  store.subscripts = subscripts.items;
  store.value = ir_read(c->ir, version, store.indices.items);
  Stage logging = {0};
  PUSH(c->arena, logging.stores, store);
  PUSH(c->arena, hoister->body, logging);
  PUSH(c->arena, hoister->logs, (Log){version, log});
  return log;
}

// The pass becomes an index, so each reduction must move to a level above that.
typedef struct {
  Hoister *hoister;
  const Expr *pass;
  int free_level;
} HoistScope;

static const Expr *over_all_passes(Rewrite *self, const Expr *expr) {
  Ir *ir = self->ir;
  HoistScope scope = *(const HoistScope *)self->context;
  const Stage *loop = scope.hoister->loop;
  if (expr == loop->pass) return scope.pass;
  if (expr->op == OP_READ && count_writers(stage_body(loop), expr->as.tensor->buffer)) {
    const Expr *subscripts[MAX_RANK] = {scope.pass};
    for (int d = 0; d < expr->count; d++) subscripts[d + 1] = rewrite(self, expr->args[d]);
    return ir_read(ir, log_of(scope.hoister, expr->as.tensor), subscripts);
  }
  if (!is_reduction(expr)) return NULL;
  const Expr *old = reduction_index(expr), *const *bounds = rewrite_each(self, old->args, 2);
  Rewrite inner = *self;
  inner.done = (ExprMap){.arena = ir->arena};
  inner.context = &scope;
  inner.images[old->as.number] = ir_index(ir, scope.free_level++, bounds[0], bounds[1], old->name);
  return ir_op(ir, expr->op, inner.images[old->as.number], rewrite(&inner, reduction_body(expr)));
}

// A rewrite with a hook visits every reduction, and moves it to the lowest level that is free.
static const Expr *leave_alone(Rewrite *self, const Expr *expr) {
  (void)self, (void)expr;
  return NULL;
}

static Stage hoisted(Hoister *hoister, const Stage *statement) {
  Ir *ir = hoister->c->ir;
  Store store = *statement->stores.items;
  const Expr *term = added_term(ir, &store);
  int level = store.indices.count;
  HoistScope scope = {
      hoister,
      ir_index(ir, level, ir_integer(ir, 0), hoister->loop->passes, hoister->loop->loop->name),
      level + 1};
  Rewrite *moving = rewrite_create(ir), *lowering = rewrite_create(ir);
  moving->context = &scope;
  moving->before = over_all_passes;
  lowering->before = leave_alone;
  if (term) {
    store.value = plus(ir, ir_read(ir, store.target->previous, store.subscripts),
                       ir_op(ir, OP_SUM, scope.pass, rewrite(moving, term)));
  } else {
    store = store_rewrite(moving, &store);
    store.indices.capacity = store.indices.count;
    PUSH(ir->arena, store.indices, scope.pass);
  }
  store = store_rewrite(lowering, &store);
  Tensor *target = COPY_ARRAY(ir->arena, store.target, 1);
  target->is_slice = false;
  target->value = term ? store.value : NULL;
  store.target = target;
  Stage stage = {.rows = statement->rows};
  PUSH(ir->arena, stage.stores, store);
  return stage;
}

StageList hoist_sums(Compilation *c, const Region *region) {
  Stage loop = *region->statements.items;
  const bool *is_hoisted =
      is_known_at_launch(c->arena, loop.passes) ? choose_sums(c, region) : NULL;
  if (!is_hoisted) return (StageList){0};
  Hoister hoister = {c, region->statements.items, .fits = true};
  StageList stages = {0};
  PUSH(c->arena, stages, loop);
  for (int i = 0; i < loop.body_count; i++) {
    if (is_hoisted[i])
      PUSH(c->arena, stages, hoisted(&hoister, &loop.body[i]));
    else
      PUSH(c->arena, hoister.body, loop.body[i]);
  }
  stages.items->body = hoister.body.items;
  stages.items->body_count = hoister.body.count;
  return hoister.fits && hoister.body.count ? stages : (StageList){0};
}
