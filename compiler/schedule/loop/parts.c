#include "compiler/schedule/loop/parts.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/access.h"
#include "compiler/stage/domain.h"

enum { NONE = -1, MOST_AXES = 8, MOST_COPIED = 1024 };

static int *no_dimensions(const Nest *nest) {
  int *dimensions = NEW_ARRAY(nest->c->arena, int, nest->states.count);
  for (int i = 0; i < nest->states.count; i++) dimensions[i] = NONE;
  return dimensions;
}

static int dimension_at(const Expr *element, const Expr *subscript) {
  for (int d = 0; d < element->count; d++)
    if (element->args[d] == subscript) return d;
  return NONE;
}

// Gives the axis's bit. `dimensions` are by state.
static unsigned add_axis(Nest *nest, const Expr *leaf, const int *dimensions) {
  int axis = nest->axes.count;
  PUSH(nest->c->arena, nest->axes, leaf);
  FOR_EACH (state, nest->states) {
    int dimension = dimensions[state - nest->states.items];
    if (dimension == NONE) continue;
    state->axes |= 1U << axis;
    state->part_dimensions |= 1U << dimension;
    state->dimensions[axis] = dimension;
  }
  return 1U << axis;
}

// ---- Passes

// Each pass makes its own, or all add to it and none reads it.
static bool needs_no_slices(const State *state, int depth) {
  const ForLoop *loop = state->tensor->loop;
  if (state->is_atomic && !state->is_read && state->writers == 1) return true;
  bool is_carried = state->tensor->kind == TENSOR_CARRIED && loop->depth <= depth;
  return loop && loop->depth >= depth && !is_carried && !state->comes_in && !state->goes_out;
}

static bool part_one_loop(Nest *nest, int depth) {
  Ir *ir = nest->c->ir;
  const Step *loop = nest->steps.items;
  if (nest->steps.count != 1 || !loop->pass || !is_known_at_launch(ir->arena, loop->passes))
    return false;
  FOR_EACH (axis, nest->axes)
    if (mentions(ir->arena, loop->passes, *axis)) return false;
  int *dimensions = no_dimensions(nest);
  StepList steps = all_steps(ir->arena, loop->body);
  FOR_EACH (step, steps) {
    Touches touches = touches_of(ir, *step);
    FOR_EACH (touch, touches) {
      const State *state = state_of(nest, touch->element->as.tensor);
      if (!state || needs_no_slices(state, depth)) continue;
      int *dimension = &dimensions[state - nest->states.items];
      if (*dimension == NONE) *dimension = dimension_at(touch->element, loop->pass);
      if (*dimension == NONE || touch->element->args[*dimension] != loop->pass) return false;
    }
  }
  unsigned axis = add_axis(nest, loop->pass, dimensions);
  FOR_EACH (step, steps) (*step)->axes |= axis;
  nest->steps = loop->body;
  return true;
}

void part_passes(Nest *nest, int depth) {
  while (nest->axes.count < MOST_AXES && part_one_loop(nest, depth)) depth++;
}

// ---- Dimensions

// One dimension of one tensor, followed through the statements.
typedef struct {
  Nest *nest;
  StepList steps;
  const Expr *extent;
  int *dimensions;      // by state
  const Expr **indices; // by step; null where it lacks the axis
  bool follows_reads;   // a tensor that is read at the index is parted too, and not copied
  bool has_grown;
} Trace;

static bool spans(const Trace *trace, const Step *step, const Expr *index) {
  return list_holds(&step->store.indices, index) && is_integer(index_low(index), 0) &&
         index_end(index) == trace->extent;
}

// False if the step reaches across the axis.
static bool follow_step(Trace *trace, int number) {
  Nest *nest = trace->nest;
  const Step *step = trace->steps.items[number];
  const Expr **index = &trace->indices[number];
  Touches touches = touches_of(nest->c->ir, step);
  FOR_EACH (touch, touches) {
    const State *state = state_of(nest, touch->element->as.tensor);
    int dimension = state ? trace->dimensions[state - nest->states.items] : NONE;
    if (dimension == NONE) continue;
    const Expr *at = touch->element->args[dimension];
    if (!spans(trace, step, at) || !(at->uses & touch->visible) || (*index && *index != at))
      return false;
    *index = at;
  }
  if (!*index) return true;
  FOR_EACH (touch, touches) {
    const State *state = state_of(nest, touch->element->as.tensor);
    int *dimension = state ? &trace->dimensions[state - nest->states.items] : NULL;
    if (!state || *dimension != NONE || !(touch->writes || trace->follows_reads)) continue;
    if ((*index)->uses & touch->visible) *dimension = dimension_at(touch->element, *index);
    trace->has_grown |= *dimension != NONE;
    bool is_a_sink = state->is_atomic && !state->is_read && state->writers == 1;
    if (*dimension == NONE && touch->writes && !is_a_sink) return false;
  }
  return true;
}

// What lacks the axis is worked out by all its parts, and stored by the first.
static bool can_copy(const Trace *trace, const State *state) {
  if (state->is_atomic) return !state->is_read && state->writers == 1;
  return !state->goes_out || (trace->extent->range.low > 0 && !(state->comes_in && state->is_read));
}

// A state that no statement ties to the others may lie along the axis all the same.
static bool take_in_a_stranger(Trace *trace) {
  FOR_EACH (state, trace->nest->states) {
    int *dimension = &trace->dimensions[state - trace->nest->states.items];
    int elements = own_elements(state);
    if (*dimension != NONE || state->is_atomic || trace->extent->range.high <= SHORT_AXIS ||
        (elements && elements <= MOST_COPIED && can_copy(trace, state)))
      continue;
    for (int d = state->tensor->rank; d-- > 0;)
      if (is_own_dimension(state, d) && state->tensor->shape[d] == trace->extent) *dimension = d;
    if (*dimension != NONE) return true;
  }
  return false;
}

static bool trace_axis(Trace *trace, const State *seed, int dimension) {
  Nest *nest = trace->nest;
  trace->dimensions = no_dimensions(nest);
  trace->indices = NEW_ARRAY(nest->c->arena, const Expr *, trace->steps.count);
  trace->dimensions[seed - nest->states.items] = dimension;
  do {
    trace->has_grown = false;
    for (int i = 0; i < trace->steps.count; i++)
      if (!follow_step(trace, i)) return false;
  } while (trace->has_grown || take_in_a_stranger(trace));
  FOR_EACH (state, nest->states)
    if (trace->dimensions[state - nest->states.items] == NONE && !can_copy(trace, state))
      return false;
  for (int i = 0; i < trace->steps.count; i++) {
    const Step *step = trace->steps.items[i];
    if (trace->indices[i] || step->pass) continue;
    if (step->store.mode == STORE_ATOMIC && trace->extent->range.low <= 0) return false;
    // A bounds check that reads no state may take any index of the right length.
    FOR_EACH (index, step->store.indices)
      if (!trace->indices[i] && !step->store.target && spans(trace, step, *index))
        trace->indices[i] = *index;
  }
  return true;
}

static void put_leaf_for(Ir *ir, Store *store, const Expr *index, const Expr *leaf) {
  Reindexing to = reindexing_start(ir);
  to.rewrite->images[index->as.number] = leaf;
  FOR_EACH (own, store->indices)
    if (*own != index) reindexing_keep(&to, *own);
  *store = store_rewrite(to.rewrite, store);
  store->indices = to.indices;
}

static void try_dimension(Nest *nest, const State *seed, int dimension) {
  Ir *ir = nest->c->ir;
  const Expr *extent = seed->tensor->shape[dimension];
  Trace trace = {nest, all_steps(ir->arena, nest->steps), extent, .follows_reads = true};
  if (!trace_axis(&trace, seed, dimension)) {
    trace.follows_reads = false;
    if (!trace_axis(&trace, seed, dimension)) return;
  }
  const char *name = NULL;
  for (int i = trace.steps.count; i-- > 0;)
    if (trace.indices[i]) name = trace.indices[i]->name;
  Range range = {0, larger(extent->range.high, 1) - 1};
  const Expr *leaf = ir_given(ir, (Given){name ? name : "part", range, .below = extent});
  unsigned axis = add_axis(nest, leaf, trace.dimensions);
  for (int i = 0; i < trace.steps.count; i++) {
    if (!trace.indices[i]) continue;
    put_leaf_for(ir, &trace.steps.items[i]->store, trace.indices[i], leaf);
    trace.steps.items[i]->axes |= axis;
  }
}

// The largest of those that are read, since the others only receive.
static const State *chief_state(const Nest *nest) {
  const State *chief = NULL;
  Ir *ir = nest->c->ir;
  FOR_EACH (state, nest->states)
    if (!chief || state->is_read > chief->is_read ||
        (state->is_read == chief->is_read &&
         tensor_bytes(ir, state->tensor) > tensor_bytes(ir, chief->tensor)))
      chief = state;
  return chief;
}

void part_tensors(Nest *nest, PartKinds kinds) {
  bool is_spared = kinds == PARTS_BUT_A_SHORT_AXIS;
  int64_t longest_left = kinds == PARTS_OF_LONG_AXES ? SHORT_AXIS : 1;
  const State *chief = chief_state(nest);
  for (int d = 0; chief && d < chief->tensor->rank - is_spared && nest->axes.count < MOST_AXES; d++)
    if (is_own_dimension(chief, d) && chief->tensor->shape[d]->range.high > longest_left)
      try_dimension(nest, chief, d);
}
