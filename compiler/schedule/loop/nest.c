#include "compiler/schedule/loop/nest.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/copies.h"
#include "compiler/schedule/loop/parts.h"
#include "compiler/schedule/loop/recent.h"
#include "compiler/schedule/loop/slices.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/schedule/loop/wavefront.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/poison.h"

enum { MOST_OWN_ELEMENTS = 1 << 20 };

State *state_of(const Nest *nest, const Tensor *tensor) {
  FOR_EACH (state, nest->states)
    if (state->tensor->buffer == tensor->buffer) return state;
  return NULL;
}

int own_elements(const State *state) {
  int64_t count = 1;
  for (int d = 0; d < state->tensor->rank; d++) {
    const Expr *extent = state->tensor->shape[d];
    if (!is_own_dimension(state, d)) continue;
    if (!is_constant(extent) || extent->range.low <= 0 ||
        extent->range.low > MOST_OWN_ELEMENTS / count)
      return 0;
    count *= extent->range.low;
  }
  return (int)count;
}

// ---- From stages to steps

static const Expr *read_the_buffer(Rewrite *self, const Expr *expr, const Expr *const *args) {
  if (expr->op != OP_READ) return NULL;
  return ir_read(self->ir, expr->as.tensor->buffer->first, args);
}

// A bounds check need not be repeated along an index that it lacks.
static Store without_lone_indices(Ir *ir, const Store *given) {
  Reindexing to = reindexing_start(ir);
  Levels needed = given->target ? ~(Levels)0 : given->value->needs | given->condition->needs;
  FOR_EACH (index, given->indices) needed |= (*index)->needs & ~(*index)->uses;
  FOR_EACH (index, given->indices) {
    const Expr *extent = index_extent(ir, *index);
    if (is_integer(extent, 1) || (extent->range.low > 0 && !((*index)->uses & needed)))
      to.rewrite->images[(*index)->as.number] = rewrite(to.rewrite, index_low(*index));
    else
      reindexing_keep(&to, *index);
  }
  Store store = store_rewrite(to.rewrite, given);
  store.indices = to.indices;
  return store;
}

// A stage's checks come before its store, which may replace what they read.
static bool add_steps(Compilation *c, StageList stages, Steps *steps) {
  Rewrite *naming = rewrite_create(c->ir);
  naming->after = read_the_buffer;
  FOR_EACH (given, stages) {
    if (given->loop) {
      Step loop = {given->pass, rewrite(naming, given->passes), .body = {0}};
      if (!add_steps(c, stage_body(given), &loop.body)) return false;
      PUSH(c->arena, *steps, loop);
      continue;
    }
    if (stage_has_rank(given)) return false;
    Stage stage = stage_rewrite(naming, poison_bad_gathers(c, (StageList){given, 1, 1}).items);
    for (int i = stage.stores.count; i-- > 0;)
      if (!has_no_points(c->ir, stage.stores.items[i].indices))
        PUSH(c->arena, *steps,
             (Step){.store = without_lone_indices(c->ir, &stage.stores.items[i])});
  }
  return true;
}

// ---- States

// Whether the first store to a buffer leaves nothing of what it held before the launch.
static bool starts_afresh(const Store *store, int depth, bool is_in_a_loop) {
  const Tensor *target = store->target, *before = target->previous;
  if (target->kind != TENSOR_UPDATED && !is_in_a_loop) return true;
  while (before && before->kind == TENSOR_CARRIED && before->loop->depth >= depth)
    before = before->previous;
  return !before;
}

static void find_states(Nest *nest, const Region *region) {
  Arena *arena = nest->c->arena;
  BufferList read = {0};
  StepList steps = all_steps(arena, nest->steps);
  FOR_EACH (item, steps) {
    const Store *store = &(*item)->store;
    Touches touches = touches_of(nest->c->ir, *item);
    FOR_EACH (touch, touches) {
      const Buffer *buffer = touch->element->as.tensor->buffer;
      if (!touch->writes && !holds_buffer(read, buffer)) PUSH(arena, read, buffer);
    }
    if (!store->target) continue;
    const Buffer *buffer = store->target->buffer;
    if (!state_of(nest, store->target)) {
      bool is_in_a_loop =
          *item < nest->steps.items || *item >= nest->steps.items + nest->steps.count;
      State state = {buffer->first, .comes_in = holds_buffer(read, buffer) ||
                                                !starts_afresh(store, region->depth, is_in_a_loop)};
      state.goes_out = buffer->parameter >= 0 || holds_buffer(region->outside, buffer) ||
                       (region->depth && state.comes_in);
      PUSH(arena, nest->states, state);
    }
    State *state = state_of(nest, store->target);
    state->writers++;
    state->is_atomic |= store->mode == STORE_ATOMIC;
    state->is_scattered |= store->target->kind == TENSOR_UPDATED && !store->target->is_slice;
  }
  FOR_EACH (state, nest->states) state->is_read = holds_buffer(read, state->tensor->buffer);
}

// ---- What the choice of a team needs

static bool differs_between_parts(const Nest *nest, const Expr *bound) {
  FOR_EACH (axis, nest->axes)
    if (mentions(nest->c->arena, bound, *axis)) return true;
  return reads_state(nest, bound);
}

static bool diverges(const Nest *nest, const Step *step) {
  if (step->pass) return differs_between_parts(nest, step->passes);
  ExprList roots = step->store.indices;
  roots.capacity = roots.count;
  store_roots(nest->c->arena, &step->store, &roots);
  ExprList nodes = walk_all(nest->c->arena, roots.items, roots.count, NULL, NULL);
  FOR_EACH (node, nodes) {
    const Expr *index = is_reduction(*node) ? reduction_index(*node) : *node;
    if (index->op == OP_INDEX && (differs_between_parts(nest, index_low(index)) ||
                                  differs_between_parts(nest, index_end(index))))
      return true;
  }
  return false;
}

// A reduction is worked out inside all the loops up to the last index that it needs, so its own go
// first.
static void order_indices(Ir *ir, Store *store) {
  Levels first = 0;
  ExprList nodes = walk_all(ir->arena, &store->value, 1, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if (is_reduction(*node) && (*node)->needs && (!first || !((*node)->needs & ~first)))
      first = (*node)->needs;
  if (!(first & (first + 1))) return;
  Reindexing to = reindexing_start(ir);
  for (int is_later = 0; is_later < 2; is_later++)
    FOR_EACH (index, store->indices)
      if (((*index)->uses & first ? 0 : 1) == is_later) reindexing_keep(&to, *index);
  *store = store_rewrite(to.rewrite, store);
  store->indices = to.indices;
}

static void merge_groups(Nest *nest, int kept, int dropped) {
  FOR_EACH (state, nest->states)
    for (int d = 0; d < state->tensor->rank; d++)
      if (state->groups[d] == dropped) state->groups[d] = kept;
}

static void group_dimensions(Nest *nest, const Step *step) {
  ExprMap groups = {.arena = nest->c->arena};
  Touches touches = touches_of(nest->c->ir, step);
  FOR_EACH (touch, touches) {
    State *state = state_of(nest, touch->element->as.tensor);
    for (int d = 0; state && d < state->tensor->rank; d++) {
      const Expr *at = touch->element->args[d];
      if (at->op != OP_INDEX || !(at->uses & touch->visible)) continue;
      const int *group = map_get(&groups, at);
      if (group) merge_groups(nest, *group, state->groups[d]);
      map_put(&groups, at, &state->groups[d]);
    }
  }
}

static void find_lifetimes(Nest *nest) {
  FOR_EACH (state, nest->states) {
    state->first_step = state->comes_in ? 0 : nest->steps.count;
    state->last_step = state->goes_out ? nest->steps.count : 0;
  }
  for (int number = 0; number < nest->steps.count; number++) {
    StepList steps = all_steps(nest->c->arena, (Steps){&nest->steps.items[number], 1, 1});
    FOR_EACH (step, steps)
      FOR_EACH (touch, (*step)->touches) {
        State *state = state_of(nest, touch->element->as.tensor);
        if (state && number < state->first_step) state->first_step = number;
        if (state && number > state->last_step) state->last_step = number;
      }
  }
}

const Nest *find_nest(Compilation *c, const Region *region, PartKinds kinds, bool fetches) {
  Nest *nest = NEW(c->arena, Nest);
  nest->c = c;
  nest->fetches = fetches;
  if (!add_steps(c, region->statements, &nest->steps)) return NULL;
  nest->has_wavefronts = kinds == PARTS_IN_WAVEFRONTS;
  if (nest->has_wavefronts && !skew_loops(c->ir, nest->steps)) return NULL;
  if (kinds != PARTS_NONE) nest->steps = carry_recent_slices(c, nest->steps);
  find_states(nest, region);
  if (kinds == PARTS_OF_PASSES) part_passes(nest, region->depth);
  if (kinds == PARTS_OF_PASSES && !nest->axes.count) return NULL;
  if (kinds != PARTS_NONE) part_tensors(nest, kinds);
  FOR_EACH (state, nest->states)
    if (nest->axes.count && state->tensor->rank + nest->axes.count > MAX_RANK) return NULL;
  if (fetches && !fetch_slices(nest)) return NULL;
  remove_hazards(nest);
  int groups = 0;
  FOR_EACH (state, nest->states)
    for (int d = 0; d < state->tensor->rank; d++) state->groups[d] = groups++;
  nest->all = all_steps(c->arena, nest->steps);
  int statements = 0;
  FOR_EACH (item, nest->all) {
    Step *step = *item;
    step->number = step->pass ? nest->loops.count : statements++;
    if (step->pass) PUSH(c->arena, nest->loops, step);
    order_indices(c->ir, &step->store);
    step->touches = touches_of(c->ir, step);
    nest->diverges |= diverges(nest, step);
    step->joined = joined_store(c->ir, &step->store);
    step->in_runs = store_in_runs(c->ir, step);
    group_dimensions(nest, step);
  }
  find_lifetimes(nest);
  return nest;
}
