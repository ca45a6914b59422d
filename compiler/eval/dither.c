// Dithered rounding, which shows how far the narrow roundings that a kernel may make can move its
// results.
//
// Generated code may round a value at another scale than the evaluator does, or come to it from the
// other side of a tie. Either way the error is another one of at most the type's unit roundoff. It
// may also regroup a loop such as linear attention's, and round the operands of its products to
// bf16, where the source has no cast at all.
#include "compiler/eval/machine.h"

#include "runtime/hash.h"

// An 8-bit float is rounded from the exact value, which only the order of a sum can move.
static const double F8_NOISE = 0x1p-14;
static const double F16_NOISE = 0x1p-11, BF16_NOISE = 0x1p-8;

static bool is_outer_product(const Expr *expr) {
  if (expr->op != OP_MULTIPLY || expr->type != TYPE_F32) return false;
  Levels left = expr->args[0]->uses, right = expr->args[1]->uses;
  return (left & ~right) && (right & ~left);
}

static bool is_sum_of_products(const Expr *expr) {
  return expr->op == OP_SUM && expr->type == TYPE_F32 && reduction_body(expr)->count &&
         reduction_body(expr)->op != OP_READ;
}

static bool is_bf16_result(const Tensor *tensor) {
  return tensor->is_slice && (tensor->type == TYPE_BF16 || (tensor->value->op == OP_CAST &&
                                                            tensor->value->as.target == TYPE_BF16));
}

// A loop can be regrouped into matrix products if its passes make outer products, and sum products
// into bf16 results.
static void find_products_of(Machine *machine, const ForLoop *loop) {
  ExprList values = {0}, outer_products = {0}, terms = {0};
  bool has_bf16_result = false;
  for (int i = loop->first; i < loop->after; i++) {
    const Tensor *tensor = machine->kernel->tensors.items[i];
    if (tensor->loop != loop) continue;
    PUSH(machine->arena, values, tensor->value);
    has_bf16_result |= is_bf16_result(tensor);
  }
  ExprList nodes = walk_all(machine->arena, values.items, values.count, outside_reductions, NULL);
  FOR_EACH (node, nodes) {
    if (is_outer_product(*node)) PUSH(machine->arena, outer_products, *node);
    if (is_sum_of_products(*node)) PUSH(machine->arena, terms, reduction_body(*node));
  }
  if (!has_bf16_result || !outer_products.count || !terms.count) return;
  FOR_EACH (product, outer_products) map_put(&machine->loose_products, *product, loop);
  FOR_EACH (term, terms) map_put(&machine->loose_products, *term, loop);
}

void find_loose_products(Machine *machine) {
  machine->loose_products.arena = machine->arena;
  FOR_EACH (tensor, machine->kernel->tensors)
    for (const ForLoop *loop = (*tensor)->loop; loop && loop->first == (*tensor)->number;
         loop = loop->outer)
      find_products_of(machine, loop);
}

// A result's last rounding feeds nothing, and an input's elements are the same on every device.
static bool may_round_otherwise(const EvalStep *step) {
  if (step->op != OP_CAST || !type_is_narrow_float(step->expr->as.target) || !step->waiting)
    return false;
  const Expr *operand = step->expr->args[0];
  bool is_input = operand->op == OP_READ && operand->as.tensor->kind == TENSOR_INPUT;
  return type_is_float(operand->type) && !is_input;
}

// The noise depends only on the seed and the value, so all uses of an element see one value.
static Value with_noise(Value value, double most, uint64_t seed, Type type) {
  Hash hash = hash_bytes((Hash){.low = seed}, &value, sizeof value);
  value.real *= 1 + (double)(int64_t)hash.low * 0x1p-63 * most;
  return value_cast(value, TYPE_F64, type);
}

void dither_rounding(const Machine *machine, EvalStep *step) {
  if (may_round_otherwise(step)) {
    Type type = step->expr->as.target;
    double most = type_is_f8(type) ? F8_NOISE : type == TYPE_F16 ? F16_NOISE : BF16_NOISE;
    step->value = with_noise(step->args[0]->value, most, machine->dither, type);
  } else if (machine->loose_products.count && map_get(&machine->loose_products, step->expr)) {
    step->value = with_noise(step->value, 2 * BF16_NOISE, machine->dither, TYPE_F32);
  }
}
