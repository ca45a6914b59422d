#include "compiler/specialise/specialise.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/specialise/arithmetic.h"
#include "compiler/specialise/fault.h"
#include "compiler/specialise/guard.h"
#include "compiler/specialise/invert.h"
#include "compiler/specialise/needed.h"
#include "compiler/specialise/plain.h"
#include "compiler/specialise/update.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/exact.h"
#include "compiler/transform/range_checks.h"
#include "compiler/transform/rows.h"
#include "runtime/base/text.h"

typedef struct {
  Compilation *c;
  const Storing *storing;
  const Usage *usage;   // these two are by checked tensor number;
  Tensor **specialised; // a let's faults follow all the tensors. Inlined lets have no buffer.
  Faults faults;
  const bool *is_wholly_needed; // by checked tensor number, once that has been asked
  Arithmetic arithmetic;
  StageList *stages;
  bool has_open_ended_loops;
  ExprMap counters;    // the value of each open loop's index
  bool may_not_be_run; // one of those loops may have no pass
} Specialiser;

static const Expr *known_size(Rewrite *self, const Expr *expr) {
  const Specialiser *s = self->context;
  if (expr->op == OP_COUNTER) return map_get(&s->counters, expr);
  if (expr->op != OP_SIZE) return NULL;
  Quantity size = s->c->facts->sizes[expr->as.number];
  if (size.known) return ir_integer(self->ir, size.value);
  int zeros = size.value ? __builtin_ctzll((uint64_t)size.value) : 0;
  return ir_name(ir_bounded_size(self->ir, expr->as.number, size.bounds, zeros), expr->name);
}

static const Expr *resolve_read(const Specialiser *s, const Expr *read, const Expr *const *args) {
  const Tensor *tensor = s->specialised[read->as.tensor->number];
  if (tensor->buffer) return ir_read(s->c->ir, tensor, args);
  bool in_place = true;
  for (int i = 0; i < tensor->rank; i++) in_place &= args[i] == tensor->indices.items[i];
  return in_place ? tensor->value : substitute_all(s->c->ir, tensor->value, args, tensor->rank);
}

static const Expr *specialise_node(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Specialiser *s = self->context;
  if (expr->op == OP_READ) return resolve_read(s, expr, args);
  const Expr *plain = plain_form(self, expr, args);
  if (plain) return plain;
  s->has_open_ended_loops |= is_reduction(expr) && is_open_ended(self->ir, args[0]);
  const Expr *const *guarded =
      s->has_open_ended_loops ? guard_operands(self->ir, expr->op, args) : args;
  const Expr *result = narrow_fault(&s->faults, expr, guarded);
  if (!result) result = choose_arithmetic(&s->arithmetic, expr, guarded);
  return result || guarded == args ? result : simple_like(self->ir, expr, guarded);
}

static Rewrite *size_rewrite(Specialiser *s) {
  Rewrite *sizes = rewrite_create(s->c->ir);
  sizes->context = s;
  sizes->before = known_size;
  return sizes;
}

static Rewrite *start_rewrite(Specialiser *s) {
  Rewrite *started = size_rewrite(s);
  started->after = specialise_node;
  return started;
}

static const Expr *const *strides_of(Compilation *c, int parameter, int rank) {
  const TensorFacts *facts = &c->facts->tensors[parameter];
  if (facts->contiguous) return NULL;
  const Expr **strides = NEW_ARRAY(c->arena, const Expr *, rank);
  for (int i = 0; i < rank; i++) {
    Quantity stride = facts->strides[i];
    int zeros = stride.value ? __builtin_ctzll((uint64_t)stride.value) : 0;
    Payload as = {.stride = {parameter, (int16_t)i, (int16_t)zeros}};
    strides[i] = stride.known ? ir_integer(c->ir, stride.value)
                              : ir_node(c->ir, OP_STRIDE, TYPE_I64, as, 0, NULL);
  }
  return strides;
}

static void give_buffer(Specialiser *s, Tensor *tensor) {
  Compilation *c = s->c;
  for (int i = tensor->number - 1; tensor->parameter >= 0 && i >= 0 && !tensor->previous; i--)
    if (s->specialised[i]->parameter == tensor->parameter) tensor->previous = s->specialised[i];
  if (tensor->previous) {
    tensor->buffer = tensor->previous->buffer;
    tensor->parameter = tensor->buffer->parameter;
    return;
  }
  Buffer *buffer = tensor->buffer = NEW(c->arena, Buffer);
  *buffer = (Buffer){tensor->name, tensor->parameter, .alignment = 16, .first = tensor};
  if (tensor->parameter < 0) return;
  buffer->alignment = c->facts->tensors[tensor->parameter].alignment;
  buffer->strides = strides_of(c, tensor->parameter, tensor->rank);
}

static Tensor *specialise_tensor(Specialiser *s, const Tensor *checked, Rewrite *with) {
  Tensor *tensor = arena_copy(s->c->arena, checked, sizeof *checked);
  tensor->type = s->usage[checked->number].type;
  tensor->shape = rewrite_each(with, checked->shape, checked->rank);
  Reindexing to = {.rewrite = with};
  FOR_EACH (index, checked->indices) reindexing_keep(&to, *index);
  tensor->indices = to.indices;
  tensor->value = rewrite(with, checked->value);
  if (checked->kind == TENSOR_LET) ir_name(tensor->value, checked->name);
  const Tensor *previous =
      checked->previous ? checked->previous : s->usage[checked->number].replaces;
  if (previous) tensor->previous = s->specialised[previous->number];
  // A definition that takes no other version's memory need not be stored.
  if (checked->kind == TENSOR_DEFINED && !previous && (checked->parameter < 0 || checked->loop)) {
    tensor->kind = TENSOR_LET;
    tensor->parameter = -1;
  }
  if (checked->kind == TENSOR_UPDATED) {
    tensor->subscripts = rewrite_each(with, checked->subscripts, checked->rank);
    tensor->condition = rewrite(with, checked->condition);
    if (s->has_open_ended_loops)
      tensor->value = guard_ranges(s->c->ir, tensor->value, tensor->condition);
  }
  return s->specialised[checked->number] = tensor;
}

// A let's fault with no long loop, if that needs only the inputs and fewer indices than the let
// has; else null. Readers then work it out again, even if the let is stored.
static const Expr *brief_fault(Compilation *c, const Tensor *let, const Expr *fault) {
  Stage check = {.rows = let->indices};
  PUSH(c->arena, check.stores,
       (Store){STORE_FAULT, .indices = let->indices, .value = fault,
               .condition = ir_bool(c->ir, true)});
  fault = check_ranges_at_their_ends(c->ir, &check).stores.items[0].value;
  if (fault->nesting > 1 || __builtin_popcountll(fault->needs) == let->rank) return NULL;
  ExprList nodes = walk(c->arena, fault);
  FOR_EACH (node, nodes) {
    if (is_reduction(*node) && !is_short_reduction(c->ir, *node)) return NULL;
    int parameter = (*node)->op == OP_READ ? (*node)->as.tensor->parameter : 0;
    if ((*node)->op == OP_COUNTER || parameter < 0 ||
        ((*node)->op == OP_READ && c->kernel->parameters.items[parameter].role != ROLE_INPUT))
      return NULL;
  }
  return fault;
}

// An integer's faults stay with it, so that they are reported rather than the reads that it leads.
static bool is_checked_as_it_is_made(Specialiser *s, const Tensor *let) {
  if (!let->buffer || !type_is_float(let->type)) return false;
  if (!s->is_wholly_needed)
    s->is_wholly_needed = find_wholly_needed(s->c->kernel, s->usage, size_rewrite(s));
  return s->is_wholly_needed[let->number];
}

// A let's faults count only where it is read, so they are a tensor too, stored if the let is.
static void define_let_faults(Specialiser *s, const Tensor *let, const Expr *fault,
                              const Expr *brief) {
  Compilation *c = s->c;
  Tensor *faults = scratch_for(c, arena_printf(c->arena, "%s_fault", let->name), let->indices,
                               brief ? brief : fault);
  if (let->buffer && !brief)
    PUSH(c->arena, s->stages->items[s->stages->count - 1].stores,
         defining_stage(c, faults).stores.items[0]);
  else
    faults->buffer = NULL;
  if (faults->buffer) faults->buffer->crosses_a_loop = let->buffer->crosses_a_loop;
  Tensor *stand_in = arena_copy(c->arena, faults, sizeof *faults);
  stand_in->number = c->kernel->tensors.count + let->number;
  s->specialised[stand_in->number] = faults;
  s->faults.of_lets[let->number] = stand_in;
}

static tk_status add_fault_store(Specialiser *s, int place, ExprList indices, const Expr *fault) {
  Compilation *c = s->c;
  Store store = {
      .mode = STORE_FAULT, .indices = indices, .value = fault, .condition = ir_bool(c->ir, true)};
  int certain = s->may_not_be_run || c->facts->may_go_unused ? 0 : certain_fault(c->ir, &store);
  if (certain)
    return fail(TK_ERROR_BOUNDS, "%s", fault_message(&s->faults, certain, start_rewrite(s)));
  if (place == s->stages->count ||
      !are_same_lists(s->stages->items[place].stores.items[0].indices, indices)) {
    place = s->stages->count;
    PUSH(c->arena, *s->stages, (Stage){0});
  }
  PUSH(c->arena, s->stages->items[place].stores, store);
  return TK_OK;
}

static double count_passes(Rewrite *sizes, const ForLoop *loop) {
  Ir *ir = sizes->ir;
  return typical_pass_count(ir, minus(ir, rewrite(sizes, loop->end), rewrite(sizes, loop->low)));
}

// How many points of a let its readers ask for, with repeats.
static double count_demand(Specialiser *s, const Usage *usage) {
  Ir *ir = s->c->ir;
  Rewrite *sizes = size_rewrite(s);
  double demand = 0;
  FOR_EACH (read, usage->reads) {
    ExprList nodes = walk_all(ir->arena, read, 1, outside_reductions, NULL);
    double points = 1;
    FOR_EACH (node, nodes) {
      if ((*node)->op == OP_COUNTER) points *= count_passes(sizes, (*node)->as.loop);
      if ((*node)->op != OP_INDEX) continue;
      const Expr *const *bounds = rewrite_each(sizes, (*node)->args, 2);
      points *= typical_extent(ir, ir_index(ir, (*node)->as.number, bounds[0], bounds[1], NULL));
    }
    demand += points;
  }
  return demand;
}

// Whether the last stage does nothing but store `tensor`, and only its update needs that.
static bool is_only_a_start(const Specialiser *s, const Tensor *tensor) {
  const Stage *last = s->stages->count ? &s->stages->items[s->stages->count - 1] : NULL;
  return last && last->stores.count == 1 && stage_writes(last, tensor) && !tensor->previous &&
         !s->usage[tensor->number].reads.count;
}

// Makes a definition of a scatter that can be a gather. It starts from the earlier version's
// formula where it can, so that this need not be stored.
static void invert_update(Specialiser *s, Tensor *tensor) {
  Ir *ir = s->c->ir;
  const Expr *sum = has_no_points(ir, tensor->indices) ? NULL : inverted_scatter(ir, tensor);
  if (!sum) return;
  const Tensor *previous = tensor->previous;
  tensor->indices = spanning_indices(ir, tensor);
  bool is_spared = !tensor->loop && previous->kind != TENSOR_UPDATED &&
                   is_only_a_start(s, previous) && !previous->value->nesting;
  const Expr *old = is_spared
                        ? substitute_all(ir, previous->value, tensor->indices.items, tensor->rank)
                        : ir_read(ir, previous, tensor->indices.items);
  tensor->value = simple_cast(ir, tensor->type, plus(ir, simple_cast(ir, sum->type, old), sum));
  tensor->kind = tensor->parameter < 0 && !tensor->loop ? TENSOR_LET : TENSOR_DEFINED;
  if (is_spared || tensor->kind == TENSOR_LET) tensor->previous = NULL;
  if (!is_spared) return;
  s->stages->count--;
  s->specialised[previous->number]->parameter = -1; // so that no version builds on it
}

// A launch that runs several statements can read only the latest version in each buffer.
static bool outlives_an_operand(const Specialiser *s, const Tensor *let) {
  if (!s->c->kernel->has_loops && !s->storing->is_for_chains) return false;
  ExprList nodes = walk(s->c->arena, let->value);
  FOR_EACH (node, nodes) {
    int number = (*node)->op == OP_READ ? (*node)->as.tensor->number : INT32_MAX;
    int end = number < s->c->kernel->tensors.count ? s->usage[number].replaced_at : 0;
    if (end && end < s->usage[let->number].last_reader) return true;
  }
  return false;
}

static tk_status specialise_statement(Specialiser *s, const Tensor *checked) {
  Compilation *c = s->c;
  const Usage *usage = &s->usage[checked->number];
  s->arithmetic = arithmetic_for(c->ir, usage->nodes, s->storing->precision, c->facts->fast_math);
  Rewrite *with = start_rewrite(s);
  Tensor *tensor = specialise_tensor(s, checked, with);
  ExprList indices = tensor->indices; // of its bounds errors, even if it becomes a gather
  if (checked->kind == TENSOR_UPDATED) invert_update(s, tensor);
  bool stored = tensor->kind != TENSOR_LET || usage->updated;
  if (!stored && usage->reads.count) {
    tensor->type = narrowest_type(tensor->value);
    stored = outlives_an_operand(s, tensor) ||
             s->storing->should_store(s->storing->context, c, tensor, count_demand(s, usage));
  }
  if (stored) give_buffer(s, tensor);
  if (stored) tensor->buffer->crosses_a_loop |= usage->crosses_a_loop;
  if (!checked->value) return TK_OK;

  int place = s->stages->count;
  // Stages are ordered by the versions that they write, so none may be read that no stage writes.
  if (tensor->kind == TENSOR_UPDATED && has_no_points(c->ir, tensor->indices))
    s->specialised[checked->number] = s->specialised[checked->previous->number];
  else if (tensor->kind == TENSOR_UPDATED)
    place = add_update_stages(c, tensor, s->stages);
  else if (stored)
    PUSH(c->arena, *s->stages, defining_stage(c, tensor));

  const Expr *fault = rewrite(with, statement_fault(&s->faults, checked, &indices.count));
  if (is_integer(fault, 0)) return TK_OK;
  if (checked->kind != TENSOR_LET || usage->updated)
    return add_fault_store(s, place, indices, fault);
  const Expr *brief = stored ? brief_fault(c, tensor, fault) : NULL;
  if ((!brief || brief->nesting) && is_checked_as_it_is_made(s, tensor))
    return add_fault_store(s, place, indices, fault);
  define_let_faults(s, tensor, fault, brief);
  return TK_OK;
}

static tk_status specialise_block(Specialiser *s, const ForLoop *around);

// The stage counts its passes upward from 0, whatever the index does.
static tk_status specialise_loop(Specialiser *s, const ForLoop *loop) {
  Ir *ir = s->c->ir;
  Rewrite *with = start_rewrite(s);
  const Expr *low = rewrite(with, loop->low), *end = rewrite(with, loop->end);
  const Expr *count = minus(ir, end, low);
  if (range_may_wrap(ir_op(ir, OP_SUBTRACT, end, low)))
    count = minus(ir, simple(ir, OP_MAX, end, low), low);
  bool is_the_index = !loop->downward && is_integer(low, 0);
  const Expr *pass =
      ir_given(ir, (Given){is_the_index ? loop->name : JOIN(ir->arena, loop->name, "_pass"),
                           {0, larger(count->range.high, 1) - 1},
                           .below = count,
                           .depth = loop->depth});
  map_put(&s->counters, loop->counter,
          loop->downward ? minus(ir, shifted(ir, end, -1), pass) : plus(ir, low, pass));
  StageList body = {0}, *outer = s->stages;
  bool outer_may_not_be_run = s->may_not_be_run;
  s->stages = &body;
  s->may_not_be_run |= count->range.low <= 0;
  TRY(specialise_block(s, loop));
  s->stages = outer;
  s->may_not_be_run = outer_may_not_be_run;
  if (count->range.high <= 0) body = (StageList){0}; // its edges still part the statements
  PUSH(ir->arena, *outer,
       (Stage){.body = body.items,
               .body_count = body.count,
               .pass = pass,
               .passes = count,
               .loop = loop});
  return TK_OK;
}

static tk_status specialise_block(Specialiser *s, const ForLoop *around) {
  const Kernel *kernel = s->c->kernel;
  for (int i = around ? around->first : 0; i < (around ? around->after : kernel->tensors.count);) {
    const ForLoop *loop = loop_inside(kernel->tensors.items[i], around);
    TRY(loop ? specialise_loop(s, loop) : specialise_statement(s, kernel->tensors.items[i]));
    i = loop ? loop->after : i + 1;
  }
  return TK_OK;
}

static bool checks_bounds(StageList stages) {
  FOR_EACH (stage, stages) {
    FOR_EACH (store, stage->stores)
      if (store->mode == STORE_FAULT) return true;
    if (checks_bounds(stage_body(stage))) return true;
  }
  return false;
}

tk_status specialise(Compilation *c, const Storing *storing, StageList *stages) {
  int count = c->kernel->tensors.count;
  c->tensor_count = 2 * count;
  Specialiser s = {
      .c = c,
      .storing = storing,
      .usage = storing->usage,
      .specialised = NEW_ARRAY(c->arena, Tensor *, 2 * count),
      .faults = {c, NEW_ARRAY(c->arena, const Tensor *, count), .guards.arena = c->arena},
      .stages = stages,
      .counters.arena = c->arena};
  TRY(specialise_block(&s, NULL));
  bool checks = checks_bounds(*stages);
  Rewrite *sizes = start_rewrite(&s);
  for (int number = 1; checks && number <= s.faults.sites.count; number++)
    PUSH(c->arena, c->faults, fault_message(&s.faults, c->facts->earlier_faults + number, sizes));
  return TK_OK;
}
