// The values that an integer input may take, for making up test data. With a guess at their range,
// interval arithmetic says whether every subscript that depends on the input stays inside its
// tensor; a search then finds the widest guess. Guards are ignored, so the answer errs narrow.
#include "compiler/api/binding/bind.h"

#include "compiler/ir/combiner.h"

#include <math.h>

// Bounds that touch no tensor still cost time, so they get a modest range.
enum { FREE_BOUND = 100 };

typedef struct {
  double low, high; // doubles cannot overflow, and are exact for any real extent
  bool depends;     // on the input in question
} RealInterval;

typedef struct {
  const Binding *binding;
  int parameter;
  tk_usage usage;
  int64_t low, high;

  const Kernel *kernel;
  const Expr **nodes; // by id, so operands come first
  RealInterval *intervals;
  int count;
  bool bounds_a_range;
} Study;

static RealInterval join(RealInterval a, RealInterval b) {
  return (RealInterval){fmin(a.low, b.low), fmax(a.high, b.high), a.depends || b.depends};
}

static RealInterval hull(double a, double b, double c, double d) {
  return (RealInterval){fmin(fmin(a, b), fmin(c, d)), fmax(fmax(a, b), fmax(c, d)), false};
}

static RealInterval arithmetic(const Expr *expr, RealInterval a, RealInterval b, RealInterval c) {
  RealInterval anything = {(double)expr->range.low, (double)expr->range.high, false};
  switch (expr->op) {
  case OP_INDEX: return (RealInterval){a.low, b.high - 1, false};
  case OP_CAST: return type_is_float(expr->args[0]->type) ? anything : a;
  case OP_PICK: return a;
  case OP_SELECT: return join(b, c);
  case OP_NEGATE: return (RealInterval){-a.high, -a.low, false};
  case OP_ADD: return (RealInterval){a.low + b.low, a.high + b.high, false};
  case OP_SUBTRACT: return (RealInterval){a.low - b.high, a.high - b.low, false};
  case OP_MULTIPLY: return hull(a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high);
  case OP_FLOOR_DIVIDE:
    if (b.low <= 0) return join(a, (RealInterval){0});
    return hull(floor(a.low / b.low), floor(a.low / b.high), floor(a.high / b.low),
                floor(a.high / b.high));
  case OP_MODULO: return (RealInterval){0, b.high - 1, false};
  case OP_MIN: return (RealInterval){fmin(a.low, b.low), fmin(a.high, b.high), false};
  case OP_MAX: return (RealInterval){fmax(a.low, b.low), fmax(a.high, b.high), false};
  case OP_MAXIMUM:
  case OP_MINIMUM: return b;
  default: return is_search(expr) ? a : anything;
  }
}

// Other integer inputs are taken to lie in the same range: they are made up too.
static RealInterval interval_of(const Study *study, const Expr *expr, RealInterval guess) {
  const Binding *binding = study->binding;
  if (expr->op == OP_SIZE) {
    double size = (double)binding->call.sizes[expr->as.number];
    return (RealInterval){size, size, false};
  }
  if (expr->op == OP_SCALAR) {
    const Bound *scalar = &binding->parameters[expr->as.number];
    guess.depends = expr->as.number == study->parameter;
    if (!scalar->arg || guess.depends) return guess;
    return (RealInterval){(double)scalar->scalar.integer, (double)scalar->scalar.integer, false};
  }
  if (expr->op == OP_READ) {
    const Tensor *tensor = expr->as.tensor;
    guess.depends = tensor->parameter == study->parameter;
    return tensor->value ? study->intervals[tensor->value->id] : guess;
  }
  if (expr->op == OP_COUNTER) {
    RealInterval low = study->intervals[expr->as.loop->low->id];
    RealInterval end = study->intervals[expr->as.loop->end->id];
    return (RealInterval){low.low, end.high - 1, low.depends || end.depends};
  }
  RealInterval operands[3] = {{0}};
  for (int i = 0; i < expr->count && i < 3; i++) operands[i] = study->intervals[expr->args[i]->id];
  RealInterval result = arithmetic(expr, operands[0], operands[1], operands[2]);
  result.depends =
      (operands[0].depends && expr->op != OP_SELECT) || operands[1].depends || operands[2].depends;
  return result;
}

static bool is_inside(const Study *study, const Expr *subscript, const Expr *extent) {
  RealInterval at = study->intervals[subscript->id];
  return !at.depends || (at.low >= 0 && at.high < study->intervals[extent->id].high);
}

static bool stay_inside(const Study *study, const Tensor *tensor, const Expr *const *subscripts) {
  for (int d = 0; d < tensor->rank; d++)
    if (!is_inside(study, subscripts[d], tensor->shape[d])) return false;
  return true;
}

static bool is_valid(Study *study, int64_t low, int64_t high) {
  bool valid = true;
  for (int id = 0; id < study->count; id++) {
    const Expr *expr = study->nodes[id];
    if (!type_is_float(expr->type))
      study->intervals[id] =
          interval_of(study, expr, (RealInterval){(double)low, (double)high, false});
    study->bounds_a_range |=
        (expr->op == OP_INDEX || expr->op == OP_COUNTER) && study->intervals[id].depends;
  }
  for (int id = 0; id < study->count; id++) {
    const Expr *expr = study->nodes[id];
    if (expr->op == OP_READ) valid &= stay_inside(study, expr->as.tensor, expr->args);
    if (expr->op == OP_PICK) valid &= is_inside(study, expr->args[0], expr->args[1]);
  }
  FOR_EACH (tensor, study->kernel->tensors)
    if ((*tensor)->kind == TENSOR_UPDATED)
      valid &= stay_inside(study, *tensor, (*tensor)->subscripts);
  return valid;
}

// The valid value nearest 0 among 0, 1, -1, 2, -2, 4 and so on.
static bool find_start(Study *study, Range limits) {
  for (int64_t value = 0; value <= limits.high; value = value > 0 ? -value : value ? -2 * value : 1)
    if (value >= limits.low && is_valid(study, value, value)) {
      study->low = study->high = value;
      return true;
    }
  return false;
}

static void find_range(Study *study, Type type) {
  Range limits = {type_info[type].lowest, type_info[type].highest};
  Range searched = {limits.low, limits.high < INT64_C(1) << 48 ? limits.high : INT64_C(1) << 48};
  bool found = find_start(study, searched);
  for (int64_t too_high = searched.high + 1; found && study->high + 1 < too_high;) {
    int64_t middle = study->high + (too_high - study->high) / 2;
    *(is_valid(study, study->low, middle) ? &study->high : &too_high) = middle;
  }
  bool unlimited = study->high == searched.high;
  if (study->bounds_a_range) {
    study->usage = TK_USED_AS_OFFSETS;
    if (unlimited && study->low < FREE_BOUND) study->high = FREE_BOUND;
  } else if (!unlimited || !is_valid(study, limits.low, searched.high)) {
    study->usage = TK_USED_AS_SUBSCRIPT;
  } else {
    study->low = limits.low;
    study->high = limits.high;
  }
}

static tk_status run_study(Arena *arena, void *context) {
  Study *study = context;
  Ir ir = {.arena = arena};
  TRY(kernel_at_types(study->binding->kernel, study->binding->types, &ir, &study->kernel));
  study->count = ir.count;
  study->nodes = NEW_ARRAY(arena, const Expr *, ir.count);
  study->intervals = NEW_ARRAY(arena, RealInterval, ir.count);
  for (int i = 0; i < ir.capacity; i++)
    if (ir.table[i]) study->nodes[ir.table[i]->id] = ir.table[i];
  find_range(study, study->binding->parameters[study->parameter].type);
  return TK_OK;
}

tk_status tk_input_range(const tk_kernel *kernel, const tk_arg *args, int count, int parameter,
                         tk_usage *usage, int64_t *low, int64_t *high) {
  REQUIRE(kernel);
  REQUIRE(usage);
  REQUIRE(low);
  REQUIRE(high);
  BINDING(binding, kernel);
  TRY(bind_arguments(&binding, args, count));
  TRY(require_types(&binding));
  TRY(require_sizes(&binding));
  const tk_parameter *input = tk_kernel_parameter(kernel, parameter);
  if (!input || input->role == TK_OUTPUT || type_is_float(binding.parameters[parameter].type))
    return refuse(&binding, "parameter %d is no integer input", parameter);
  Study study = {.binding = &binding, .parameter = parameter, .usage = TK_USED_AS_DATA};
  TRY(with_arena(run_study, &study));
  *usage = study.usage;
  *low = study.low;
  *high = study.high;
  return TK_OK;
}
