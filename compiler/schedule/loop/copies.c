#include "compiler/schedule/loop/copies.h"

#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/hazard.h"
#include "runtime/base/text.h"

// The step's reads of elements that another of its points may replace.
static Touches unsafe_reads(Ir *ir, const Step *step) {
  const Store *store = &step->store;
  Touches unsafe = {0};
  if (!store->target || !store->indices.count || step->reads_other_passes) return unsafe;
  const Expr *written = written_element(ir, store);
  Touches touches = touches_of(ir, step);
  FOR_EACH (touch, touches) {
    const Expr *read = touch->element;
    if (touch->writes || read->as.tensor != written->as.tensor) continue;
    bool is_safe = read == written && !(read->needs & ~touch->visible) && !store->may_collide;
    if (!is_safe && !is_never_written(ir, store, read)) PUSH(ir->arena, unsafe, *touch);
  }
  return unsafe;
}

// Adds a state with the parts of `like`, which a new step sets to `value` at each of the `own`
// indices. Gives that element.
static const Expr *add_copy(Nest *nest, Steps *steps, const State *like, const char *suffix,
                            ExprList own, const Expr *value, unsigned axes) {
  Compilation *c = nest->c;
  State state = {.axes = axes, .writers = 1, .is_read = true};
  ExprList subscripts = {0}, shape = {0};
  for (int axis = 0; axis < nest->axes.count; axis++) {
    if (!(axes >> axis & 1)) continue;
    state.dimensions[axis] = shape.count;
    state.part_dimensions |= 1U << shape.count;
    PUSH(c->arena, subscripts, nest->axes.items[axis]);
    PUSH(c->arena, shape, axis_extent(nest->axes.items[axis]));
  }
  FOR_EACH (index, own) {
    PUSH(c->arena, subscripts, *index);
    PUSH(c->arena, shape, index_end(*index));
  }
  state.tensor = scratch_tensor(c, JOIN(c->arena, like->tensor->name, suffix), value->type,
                                shape.count, shape.items);
  PUSH(c->arena, nest->states, state);
  Store store = {.target = state.tensor,
                 .indices = own,
                 .subscripts = subscripts.items,
                 .value = value,
                 .condition = ir_bool(c->ir, true)};
  PUSH(c->arena, *steps, (Step){.store = store, .axes = axes});
  return ir_read(c->ir, state.tensor, subscripts.items);
}

typedef struct {
  const State *old;
  const Expr *copy; // one of its elements
} Redirection;

static const Expr *read_the_copy(Rewrite *self, const Expr *expr, const Expr *const *args) {
  const Redirection *to = self->context;
  if (expr->op != OP_READ || expr->as.tensor != to->old->tensor) return NULL;
  const Expr **subscripts = COPY_ARRAY(self->ir->arena, to->copy->args, to->copy->count);
  for (int d = expr->count, place = to->copy->count; d-- > 0;)
    if (is_own_dimension(to->old, d)) subscripts[--place] = args[d];
  return ir_read(self->ir, to->copy->as.tensor, subscripts);
}

// Adds a step that copies the part's slice of `old` which has the element `at`. Gives the rewrite
// that turns reads to the copy.
static Rewrite *copy_whole(Nest *nest, Steps *steps, const State *old, const char *suffix,
                           const Expr *const *at) {
  Ir *ir = nest->c->ir;
  const Expr **subscripts = COPY_ARRAY(ir->arena, at, old->tensor->rank);
  ExprList own = {0};
  for (int d = 0; d < old->tensor->rank; d++) {
    if (!is_own_dimension(old, d)) continue;
    subscripts[d] = ir_index(ir, own.count, ir_integer(ir, 0), old->tensor->shape[d], "i");
    PUSH(ir->arena, own, subscripts[d]);
  }
  const Expr *element = ir_read(ir, old->tensor, subscripts);
  Redirection to = {old, add_copy(nest, steps, old, suffix, own, element, old->axes)};
  Rewrite *redirect = rewrite_create(ir);
  redirect->context = COPY_ARRAY(ir->arena, &to, 1);
  redirect->after = read_the_copy;
  return redirect;
}

// Whether the read is of a pivot, or of its row or column: it has only some of the store's indices.
static bool is_a_pivot(const Store *store, const Touch *touch) {
  const Expr *read = touch->element;
  Levels all = 0;
  FOR_EACH (index, store->indices) {
    all |= (*index)->uses;
    if (read->needs & (*index)->uses &&
        ((*index)->needs != (*index)->uses || !is_constant(index_end(*index)) ||
         (*index)->range.low < 0))
      return false;
  }
  return !read->nesting && read->needs != all && !(read->needs & ~(all & touch->visible));
}

static const Expr *read_the_pivot(Rewrite *self, const Expr *expr) {
  return map_get(self->context, expr);
}

// Copies only what is read. False if some read is no pivot.
static bool copy_pivots(Nest *nest, Steps *steps, Step *step, Touches unsafe) {
  Ir *ir = nest->c->ir;
  Store *store = &step->store;
  FOR_EACH (touch, unsafe)
    if (!is_a_pivot(store, touch)) return false;
  const State old = *state_of(nest, store->target);
  ExprMap copies = {.arena = ir->arena};
  FOR_EACH (touch, unsafe) {
    const Expr *read = touch->element;
    if (map_get(&copies, read)) continue;
    Reindexing to = reindexing_start(ir);
    ExprList own = {0};
    FOR_EACH (index, store->indices) {
      if (!(read->needs & (*index)->uses)) continue;
      reindexing_keep(&to, *index);
      PUSH(ir->arena, own, *index);
    }
    const Expr *copy =
        add_copy(nest, steps, &old, "_pivot", to.indices, rewrite(to.rewrite, read), step->axes);
    map_put(&copies, read, substitute_all(ir, copy, own.items, own.count));
  }
  Rewrite *redirect = rewrite_create(ir);
  redirect->context = &copies;
  redirect->before = read_the_pivot;
  *store = stage_rewrite(redirect, &(Stage){.stores = {store, 1, 1}}).stores.items[0];
  return true;
}

// A definition or a slice gathers its new values first. Any other reads a copy of the old ones.
static void remove_hazard(Nest *nest, Steps *steps, Step *step) {
  Store *store = &step->store;
  const State old = *state_of(nest, store->target);
  bool can_gather = store->target->kind != TENSOR_UPDATED || store->target->is_slice;
  for (int d = 0; d < old.tensor->rank; d++) can_gather &= !reads_state(nest, store->subscripts[d]);
  if (can_gather) {
    store->value = add_copy(nest, steps, &old, "_new", store->indices, store->value, step->axes);
    return;
  }
  Rewrite *redirect = copy_whole(nest, steps, &old, "_before", store->subscripts);
  steps->items[steps->count - 1].axes = step->axes;
  *store = stage_rewrite(redirect, &(Stage){.stores = {store, 1, 1}}).stores.items[0];
}

static Steps without_hazards(Nest *nest, Steps given) {
  Steps steps = {0};
  FOR_EACH (step, given) {
    step->body = without_hazards(nest, step->body);
    Touches unsafe = unsafe_reads(nest->c->ir, step);
    if (unsafe.count && !copy_pivots(nest, &steps, step, unsafe)) remove_hazard(nest, &steps, step);
    PUSH(nest->c->arena, steps, *step);
  }
  return steps;
}

void remove_hazards(Nest *nest) { nest->steps = without_hazards(nest, nest->steps); }
