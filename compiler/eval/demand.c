// Works out steps. Each `advance` function either finishes its step and gives null, or gives a
// step that must be worked out first, and is then called again.
#include "compiler/eval/machine.h"

#include "compiler/ir/apply.h"
#include "compiler/ir/combiner.h"

#include "runtime/base/text.h"

#include <math.h>

enum { STARTING, RUNNING };

static void add_integers(Text *text, const int64_t *values, int count) {
  for (int i = 0; i < count; i++) text_printf(text, "%s%lld", i ? ", " : "", (long long)values[i]);
}

void fail_outside(Machine *machine, const EvalStore *store, const int64_t *place, Span span,
                  const char *access) {
  const Tensor *tensor = store->tensor;
  Text what = {.arena = machine->arena};
  text_printf(&what, "the %s %s[", access, tensor->name);
  add_integers(&what, place, tensor->rank);
  text_printf(&what, "] is outside '%s', whose shape is [", tensor->name);
  add_integers(&what, store->shape, tensor->rank);
  text_add(&what, "]");
  const char *message =
      source_error(machine->arena, machine->kernel->source, span, text_string(&what));
  arena_abandon(machine->arena, fail(TK_ERROR_BOUNDS, "%s", message));
}

void stop_if_interrupted(Machine *machine) {
  Interrupt interrupt = machine->interrupt;
  if (interrupt.is_wanted && interrupt.is_wanted(interrupt.context))
    arena_abandon(machine->arena, fail(TK_ERROR_INTERRUPTED, "the evaluation was interrupted"));
}

// Leaves alone the outer indices that are already right, so that what uses only them stays good.
static void move_to(Machine *machine, EvalStore *store, const int64_t *place, int rank) {
  EvalStep **indices = store->indices;
  int i = 0;
  while (i < rank && indices[i]->stamp && indices[i]->value.integer == place[i]) i++;
  for (; i < rank; i++) set_index(machine, indices[i], place[i]);
}

static EvalStep *advance_read(Machine *machine, EvalStep *step) {
  EvalStore *store = step->store;
  int64_t place[MAX_RANK];
  for (int i = 0; i < store->tensor->rank; i++) {
    if (!is_ready(step->args[i])) return step->args[i];
    place[i] = step->args[i]->value.integer;
  }
  if (!is_inside(store, place)) fail_outside(machine, store, place, step->expr->span, "read of");
  if (!store->lazy) {
    step->value = value_load(element_address(store, place), store->tensor->type);
    return NULL;
  }
  if (step->phase == STARTING) {
    if (memo_get(&store->memo, place, &step->value)) return NULL;
    move_to(machine, store, place, store->tensor->rank);
    step->phase = RUNNING;
    if (!is_ready(store->value)) return store->value;
  }
  step->value = store->value->value;
  memo_put(machine->arena, &store->memo, place, step->value, &machine->memo_budget);
  return NULL;
}

static bool beats(Op op, Type type, Value term, Value best) {
  if (type_is_float(type) && isnan(term.real)) return !isnan(best.real);
  return value_apply(op == OP_ARGMAX ? OP_GREATER : OP_LESS, type, (Value[]){term, best}).integer;
}

// Floats are summed and multiplied as doubles, so that the order of the terms hardly matters.
static void accumulate(EvalStep *step, Type type, Value term) {
  Value *total = &step->value, both[] = {*total, term};
  EvalLoop *loop = step->loop;
  switch (step->op) {
  case OP_SUM:
    *total = type_is_float(type) ? (Value){.real = total->real + term.real}
                                 : value_apply(OP_ADD, type, both);
    break;
  case OP_PRODUCT:
    *total = value_apply(OP_MULTIPLY, type_is_float(type) ? TYPE_F64 : type, both);
    break;
  case OP_MAXIMUM: *total = value_apply(OP_MAX, type, both); break;
  case OP_MINIMUM: *total = value_apply(OP_MIN, type, both); break;
  default:
    if (loop->index->value.integer == step->args[0]->value.integer ||
        beats(step->op, type, term, loop->best)) {
      loop->best = term;
      *total = loop->index->value;
    }
  }
}

static void read_keys(const EvalLoop *loop, int64_t *key) {
  for (int i = 0; i < loop->memo.width; i++) key[i] = loop->keys[i]->value.integer;
}

bool recall_loop(const EvalLoop *loop, Value *result) {
  int64_t key[MAX_LEVELS];
  read_keys(loop, key);
  return memo_get(&loop->memo, key, result);
}

void enter_loop(Machine *machine, EvalStep *step) {
  EvalLoop *loop = step->loop;
  loop->outer = loop->index->value;
  loop->outer_stamp = loop->index->stamp;
  loop->end = step->args[1]->value.integer;
  set_index(machine, loop->index, step->args[0]->value.integer);
}

void leave_loop(Machine *machine, EvalLoop *loop, Value result) {
  loop->index->value = loop->outer;
  loop->index->stamp = loop->outer_stamp;
  if (!loop->keys) return;
  int64_t key[MAX_LEVELS];
  read_keys(loop, key);
  memo_put(machine->arena, &loop->memo, key, result, &machine->memo_budget);
}

static EvalStep *advance_reduction(Machine *machine, EvalStep *step) {
  EvalLoop *loop = step->loop;
  if (step->phase == STARTING) {
    if (recall_loop(loop, &step->value)) return NULL;
    for (int i = 0; i < 2; i++)
      if (!is_ready(step->args[i])) return step->args[i];
    step->value = combiner_empty(combiner_of(step->op), step->expr->type);
    step->phase = RUNNING;
    enter_loop(machine, step);
  }
  EvalStep *index = loop->index, *body = step->args[2];
  for (; index->value.integer < loop->end; set_index(machine, index, index->value.integer + 1)) {
    if (!is_ready(body)) return body;
    accumulate(step, reduction_body(step->expr)->type, body->value);
  }
  if (step->expr->type == TYPE_F32) step->value.real = (float)step->value.real;
  leave_loop(machine, loop, step->value);
  return NULL;
}

// For `?:`, `&&` and `||`.
static EvalStep *advance_choice(EvalStep *step) {
  EvalStep *condition = step->args[0];
  if (!is_ready(condition)) return condition;
  bool holds = condition->value.integer;
  int chosen = step->op == OP_SELECT ? 2 - holds : holds == (step->op == OP_AND);
  if (!is_ready(step->args[chosen])) return step->args[chosen];
  step->value = step->args[chosen]->value;
  return NULL;
}

static Value picked(Machine *machine, const Expr *pick, int64_t subscript) {
  long long count = pick->args[1]->as.value.integer;
  if (subscript >= 0 && subscript < count) return (Value){.integer = subscript};
  const char *what =
      arena_printf(machine->arena, "the subscript %lld is outside this table of %lld",
                   (long long)subscript, count);
  const char *message = source_error(machine->arena, machine->kernel->source, pick->span, what);
  arena_abandon(machine->arena, fail(TK_ERROR_BOUNDS, "%s", message));
}

static EvalStep *advance_operation(Machine *machine, EvalStep *step) {
  Value operands[3];
  for (int i = 0; i < step->count; i++) {
    if (!is_ready(step->args[i])) return step->args[i];
    operands[i] = step->args[i]->value;
  }
  step->value = step->op == OP_PICK ? picked(machine, step->expr, step->args[0]->value.integer)
                                    : apply_node(step->expr, operands);
  return NULL;
}

static EvalStep *advance(Machine *machine, EvalStep *step) {
  switch (step->op) {
  case OP_READ: return advance_read(machine, step);
  case OP_SELECT:
  case OP_AND:
  case OP_OR: return advance_choice(step);
  case OP_RANKED_MAX:
  case OP_RANKED_MIN:
  case OP_RANKED_ARGMAX:
  case OP_RANKED_ARGMIN: return advance_rank(machine, step);
  default: return step->loop ? advance_reduction(machine, step) : advance_operation(machine, step);
  }
}

Value demand(Machine *machine, EvalStep *step) {
  const EvalStep *root = step;
  if (is_ready(root)) return root->value;
  step->waiting = NULL;
  while (step) {
    EvalStep *needed = advance(machine, step);
    if (needed) {
      needed->waiting = step;
      step = needed;
    } else {
      if (machine->dither) dither_rounding(machine, step);
      step->stamp = *step->clock;
      step->phase = STARTING;
      step = step->waiting;
    }
  }
  return root->value;
}

Value define_element(Machine *machine, EvalStore *store, const int64_t *place) {
  move_to(machine, store, place, store->tensor->indices.count);
  return demand(machine, store->value);
}

Value element_at(Machine *machine, EvalStore *store, const int64_t *place) {
  return store->lazy ? define_element(machine, store, place)
                     : value_load(element_address(store, place), store->tensor->type);
}
