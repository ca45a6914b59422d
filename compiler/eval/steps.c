// Makes a tensor's steps, and works out at once those that hold only sizes and scalars.
#include "compiler/eval/machine.h"

#include "compiler/ir/roots.h"

typedef struct {
  Machine *machine;
  EvalStore *store;
  ExprMap steps;
  EvalStep *levels[MAX_LEVELS];
} Builder;

static EvalStep *new_step(Machine *machine, const Expr *expr, int count) {
  EvalStep *step =
      arena_alloc(machine->arena, sizeof(EvalStep) + sizeof(EvalStep *) * (size_t)count);
  step->op = expr ? expr->op : OP_INDEX;
  step->expr = expr;
  step->count = count;
  step->clock = &step->stamp;
  return step;
}

// All the indices of one level are one step, since only one of them is alive at a time.
static EvalStep *level_step(Builder *builder, int level) {
  if (!builder->levels[level]) builder->levels[level] = new_step(builder->machine, NULL, 0);
  return builder->levels[level];
}

static EvalStep *step_of(Builder *builder, const Expr *expr) {
  if (!expr) return NULL;
  if (expr->op == OP_INDEX) return level_step(builder, expr->as.number);
  if (expr->op == OP_COUNTER) return (EvalStep *)map_get(&builder->machine->counters, expr);
  const void *constant = map_get(&builder->machine->constants, expr);
  return (EvalStep *)(constant ? constant : map_get(&builder->steps, expr));
}

// A reduction that ignores some index around it would be worked out again as that one changes. So
// would the order of a rank's terms, as the rank changes.
static EvalLoop *new_loop(Builder *builder, const Expr *reduction) {
  EvalLoop *loop = NEW(builder->machine->arena, EvalLoop);
  int level = reduction_index(reduction)->as.number;
  loop->index = level_step(builder, level);
  Levels rows = ordered_levels(reduction);
  if (!is_ranked(reduction) && (!rows || rows == level_bit(level) - 1)) return loop;
  PUSH(builder->machine->arena, builder->store->memos, &loop->memo);
  loop->keys = NEW_ARRAY(builder->machine->arena, EvalStep *, level + 1);
  for (int outer = 0; outer < level; outer++)
    if (rows & level_bit(outer)) loop->keys[loop->memo.width++] = level_step(builder, outer);
  return loop;
}

static EvalStep *leaf_step(Machine *machine, const Expr *expr) {
  EvalStep *step = new_step(machine, expr, 0);
  step->value = expr->as.value;
  if (expr->op == OP_SIZE) step->value.integer = machine->sizes[expr->as.number];
  if (expr->op == OP_SCALAR) step->value = machine->arguments[expr->as.number].scalar;
  return step;
}

static EvalStep *inner_step(Builder *builder, const Expr *expr) {
  Machine *machine = builder->machine;
  EvalStep *step = new_step(machine, expr, expr->count + is_reduction(expr));
  step->clock =
      expr->uses ? &level_step(builder, levels_above(expr->uses) - 1)->stamp : &machine->for_ever;
  if (is_reduction(expr)) {
    step->args[0] = step_of(builder, index_low(reduction_index(expr)));
    step->args[1] = step_of(builder, index_end(reduction_index(expr)));
    for (int i = 1; i < expr->count; i++) step->args[i + 1] = step_of(builder, expr->args[i]);
    step->loop = new_loop(builder, expr);
    return step;
  }
  for (int i = 0; i < expr->count; i++) step->args[i] = step_of(builder, expr->args[i]);
  if (expr->op == OP_READ) {
    step->store = &machine->stores[expr->as.tensor->number];
    PUSH(machine->arena, builder->store->sources, step->store);
  }
  return step;
}

static bool is_not_known(const Expr *expr, const void *constants) {
  return !map_get(constants, expr);
}

static void add_step(Builder *builder, const Expr *expr) {
  Machine *machine = builder->machine;
  if (expr->op == OP_INDEX || expr->op == OP_COUNTER || map_get(&machine->constants, expr)) return;
  bool constant = expr->op != OP_READ && expr->op != OP_PICK && !is_reduction(expr);
  for (int i = 0; constant && i < expr->count; i++)
    constant = map_get(&machine->constants, expr->args[i]);
  EvalStep *step = constant && !expr->count ? leaf_step(machine, expr) : inner_step(builder, expr);
  if (constant) demand(machine, step);
  map_put(constant ? &machine->constants : &builder->steps, expr, step);
}

static void add_steps(Builder *builder, const Tensor *tensor) {
  Machine *machine = builder->machine;
  ExprList roots = statement_roots(machine->arena, tensor);
  for (int i = 0; i < tensor->rank; i++) PUSH(machine->arena, roots, tensor->shape[i]);
  ExprList order =
      walk_all(machine->arena, roots.items, roots.count, is_not_known, &machine->constants);
  FOR_EACH (expr, order) add_step(builder, *expr);
}

void prepare_store(Machine *machine, EvalStore *store) {
  Arena *arena = machine->arena;
  const Tensor *tensor = store->tensor;
  Builder builder = {.machine = machine, .store = store, .steps.arena = arena};
  add_steps(&builder, tensor);

  store->shape = NEW_ARRAY(arena, int64_t, tensor->rank);
  store->strides = NEW_ARRAY(arena, int64_t, tensor->rank);
  store->subscripts = NEW_ARRAY(arena, EvalStep *, tensor->rank);
  for (int i = 0; i < tensor->rank; i++) {
    int64_t extent = step_of(&builder, tensor->shape[i])->value.integer;
    store->shape[i] = extent < 0 ? 0 : extent;
    if (tensor->subscripts) store->subscripts[i] = step_of(&builder, tensor->subscripts[i]);
  }
  int count = tensor->indices.count;
  store->indices = NEW_ARRAY(arena, EvalStep *, count);
  store->lows = NEW_ARRAY(arena, EvalStep *, count);
  store->ends = NEW_ARRAY(arena, EvalStep *, count);
  for (int i = 0; i < count; i++) {
    store->indices[i] = level_step(&builder, i);
    store->lows[i] = step_of(&builder, index_low(tensor->indices.items[i]));
    store->ends[i] = step_of(&builder, index_end(tensor->indices.items[i]));
  }
  store->value = step_of(&builder, tensor->value);
  store->condition = step_of(&builder, tensor->condition);
  store->memo.width = tensor->rank;
  PUSH(arena, store->memos, &store->memo);
  if (tensor->previous && tensor->kind != TENSOR_FINAL)
    PUSH(arena, store->sources, &machine->stores[tensor->previous->number]);
}

Bounds prepare_loop(Machine *machine, const ForLoop *loop, EvalStore *first) {
  Builder builder = {.machine = machine, .store = first, .steps.arena = machine->arena};
  const Expr *bounds[] = {loop->low, loop->end};
  ExprList order = walk_all(machine->arena, bounds, 2, is_not_known, &machine->constants);
  FOR_EACH (expr, order) add_step(&builder, *expr);
  EvalStep *counter = new_step(machine, loop->counter, 0);
  map_put(&machine->counters, loop->counter, counter);
  return (Bounds){counter, step_of(&builder, loop->low), step_of(&builder, loop->end)};
}

void forget_values(EvalStore *store) {
  FOR_EACH (memo, store->memos) memo_forget(*memo);
  if (store->tensor->indices.count) store->indices[0]->stamp = 0;
}
