#include "compiler/transform/digits.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"

enum {
  BITS = 40,
  DEEPEST = 24,
  MOST_MIXED = 5,
  MOST_DIGITS = 2 * MOST_MIXED + 1,
  MOST_INDICES = 4
};

// ---- Where each bit of an integer comes from

typedef struct {
  const Expr *source; // null for a constant
  int place;          // in the source
  bool is_flipped;    // or, for a constant, is set
} Bit;

// The last stands for all the higher ones too, and is a constant.
typedef struct {
  Bit bits[BITS + 1];
} KnownBits;

static bool is_same_bit(Bit a, Bit b) {
  return a.source == b.source && a.place == b.place && a.is_flipped == b.is_flipped;
}

// False if the result is no single bit of a source.
static bool combine_bits(Op op, Bit a, Bit b, Bit *result) {
  if (a.source && b.source) return false;
  bool is_set = a.source ? b.is_flipped : a.is_flipped;
  *result = a.source ? a : b;
  if (op == OP_BIT_XOR)
    result->is_flipped ^= is_set;
  else if (is_set == (op == OP_BIT_OR))
    *result = (Bit){.is_flipped = is_set};
  return true;
}

static bool is_bitwise(const Expr *expr) {
  return expr->type == TYPE_I64 &&
         (expr->op == OP_BIT_AND || expr->op == OP_BIT_OR || expr->op == OP_BIT_XOR ||
          expr->op == OP_SHIFT_LEFT || expr->op == OP_SHIFT_RIGHT);
}

static bool shift_bits(const KnownBits *from, int64_t up, KnownBits *to) {
  for (int i = 0; i <= BITS; i++) {
    to->bits[i] = i < up ? (Bit){0} : from->bits[smaller(i - up, BITS)];
    if (i + up >= BITS && !is_same_bit(from->bits[i], from->bits[BITS])) return false;
  }
  return true;
}

static bool trace_bits(const Expr *expr, int depth, KnownBits *traced) {
  if (!is_bitwise(expr)) {
    int64_t value = is_constant(expr) ? expr->as.value.integer : 0;
    for (int i = 0; i <= BITS; i++)
      traced->bits[i] = is_constant(expr) || !(expr->range.high >> i)
                            ? (Bit){.is_flipped = value >> i & 1}
                            : (Bit){expr, i, false};
    return (expr->op == OP_INDEX || is_constant(expr)) &&
           range_within(expr->range, is_constant(expr) ? -(INT64_C(1) << BITS) : 0,
                        (INT64_C(1) << BITS) - 1);
  }
  KnownBits a, b;
  const Expr *second = expr->args[1];
  if (depth == DEEPEST || !trace_bits(expr->args[0], depth + 1, &a)) return false;
  if (expr->op == OP_SHIFT_LEFT || expr->op == OP_SHIFT_RIGHT)
    return is_constant(second) && range_within(second->range, 0, BITS) &&
           shift_bits(&a, (expr->op == OP_SHIFT_LEFT ? 1 : -1) * second->range.low, traced);
  bool is_traced = trace_bits(second, depth + 1, &b);
  for (int i = 0; is_traced && i <= BITS; i++)
    is_traced = combine_bits(expr->op, a.bits[i], b.bits[i], &traced->bits[i]);
  return is_traced;
}

// ---- Digits

typedef struct {
  const Tensor *tensor, *view;
  int dimension;
} DigitView;

typedef struct {
  const Expr *extent;          // of the dimensions and indices that are split
  int count, low[MOST_DIGITS]; // the digits' lowest bits, from the highest digit down
  LIST(DigitView) views;
} Digits;

static const Expr *digit_extent(Ir *ir, const Digits *digits, int digit) {
  const Expr *end = digit ? ir_integer(ir, INT64_C(1) << digits->low[digit - 1]) : digits->extent;
  return divided(ir, end, INT64_C(1) << digits->low[digit]);
}

// The bits in which the store's reads of its own target differ from its subscript; -1 if unknown.
static int64_t mixed_bits(Arena *arena, const Store *store, int d) {
  const Expr *index = store->subscripts[d];
  KnownBits own, other;
  if (index->op != OP_INDEX || !trace_bits(index, 0, &own)) return -1;
  int64_t mixed = 0;
  ExprList nodes = walk(arena, store->value);
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_READ || (*node)->as.tensor->buffer != store->target->buffer) continue;
    if (!trace_bits((*node)->args[d], 0, &other)) return -1;
    for (int i = 0; i <= BITS; i++) mixed |= (int64_t)!is_same_bit(own.bits[i], other.bits[i]) << i;
  }
  return mixed;
}

static void find_digits(Arena *arena, const Store *store, Digits *digits) {
  for (int d = 0; store->target && store->target->previous && d < store->target->rank; d++) {
    const Expr *extent = store->target->shape[d];
    int64_t mixed = is_constant(extent) ? mixed_bits(arena, store, d) : -1;
    int top = levels_above((uint64_t)mixed);
    if (mixed <= 0 || __builtin_popcountll((uint64_t)mixed) > MOST_MIXED || extent->zeros < top ||
        extent->range.low <= 1 << MOST_MIXED)
      continue;
    *digits = (Digits){.extent = extent};
    for (int i = top; i >= 0; i--)
      if (!i || (mixed >> i ^ mixed >> (i - 1)) & 1) digits->low[digits->count++] = i;
    return;
  }
}

static const DigitView *view_of(const Digits *digits, const Tensor *tensor) {
  FOR_EACH (view, digits->views)
    if (view->tensor->buffer == tensor->buffer) return view;
  return NULL;
}

// False if the tensor has a dimension to split, and cannot be viewed.
static bool add_view(Compilation *c, Digits *digits, const Tensor *tensor, BufferList needed) {
  int d = 0;
  while (d < tensor->rank && tensor->shape[d] != digits->extent) d++;
  if (d == tensor->rank || view_of(digits, tensor)) return true;
  const Buffer *old = tensor->buffer;
  if (old->strides || tensor->rank + digits->count > MAX_RANK ||
      (old->parameter < 0 && (tensor->previous || holds_buffer(needed, old))))
    return false;
  ExprList shape = {0};
  for (int i = 0; i < tensor->rank; i++)
    for (int digit = 0; digit < (i == d ? digits->count : 1); digit++)
      PUSH(c->arena, shape, i == d ? digit_extent(c->ir, digits, digit) : tensor->shape[i]);
  Tensor *view = COPY_ARRAY(c->arena, old->first, 1);
  view->rank = shape.count;
  view->shape = shape.items;
  view->buffer = COPY_ARRAY(c->arena, old, 1);
  view->buffer->first = view;
  PUSH(c->arena, digits->views, (DigitView){tensor, view, d});
  return true;
}

// ---- Rewriting

// The bits from `low` to below `end`, as a sum of quotients and remainders of their sources.
static const Expr *field_of(Rewrite *self, const KnownBits *traced, int low, int end) {
  Ir *ir = self->ir;
  const Expr *sum = ir_integer(ir, 0);
  for (int first = low, next; first < end; first = next) {
    Bit bit = traced->bits[first];
    for (next = first + 1; bit.source && next < end; next++)
      if (!is_same_bit(traced->bits[next],
                       (Bit){bit.source, bit.place + next - first, bit.is_flipped}))
        break;
    int64_t size = INT64_C(1) << (next - first);
    const Expr *run = bit.source ? rewrite(self, bit.source) : ir_integer(ir, 0);
    run = modulo(ir, divided(ir, run, INT64_C(1) << bit.place), size);
    if (bit.is_flipped) run = minus(ir, ir_integer(ir, size - 1), run);
    sum = plus(ir, sum, scaled(ir, run, INT64_C(1) << (first - low)));
  }
  return sum;
}

static const Expr *const *view_subscripts(Rewrite *self, const DigitView *view,
                                          const Expr *const *old) {
  Ir *ir = self->ir;
  const Digits *digits = self->context;
  ExprList subscripts = {0};
  for (int d = 0; d < view->tensor->rank; d++) {
    const Expr *whole = rewrite(self, old[d]);
    for (int digit = 0; d == view->dimension && digit < digits->count; digit++) {
      const Expr *at = divided(ir, whole, INT64_C(1) << digits->low[digit]);
      if (digit) at = simple(ir, OP_MODULO, at, digit_extent(ir, digits, digit));
      PUSH(ir->arena, subscripts, at);
    }
    if (d != view->dimension) PUSH(ir->arena, subscripts, whole);
  }
  return subscripts.items;
}

static const Expr *in_digits(Rewrite *self, const Expr *expr) {
  const DigitView *view = expr->op == OP_READ ? view_of(self->context, expr->as.tensor) : NULL;
  if (view) return ir_read(self->ir, view->view, view_subscripts(self, view, expr->args));
  KnownBits traced;
  bool is_traced =
      is_bitwise(expr) && trace_bits(expr, 0, &traced) && !traced.bits[BITS].is_flipped;
  return is_traced ? field_of(self, &traced, 0, BITS) : NULL;
}

static Store split_store(Ir *ir, Digits *digits, const Store *given) {
  Reindexing to = reindexing_start(ir);
  to.rewrite->context = digits;
  to.rewrite->before = in_digits;
  FOR_EACH (index, given->indices) {
    if (!is_integer(index_low(*index), 0) || index_end(*index) != digits->extent) {
      reindexing_keep(&to, *index);
      continue;
    }
    const Expr *whole = ir_integer(ir, 0);
    for (int digit = 0; digit < digits->count; digit++) {
      const Expr *own = ir_index(ir, to.indices.count, ir_integer(ir, 0),
                                 digit_extent(ir, digits, digit), (*index)->name);
      PUSH(ir->arena, to.indices, own);
      whole = plus(ir, whole, scaled(ir, own, INT64_C(1) << digits->low[digit]));
    }
    to.rewrite->images[(*index)->as.number] = whole;
  }
  Store store = store_rewrite(to.rewrite, given);
  store.indices = to.indices;
  const DigitView *view = given->target ? view_of(digits, given->target) : NULL;
  if (!view) return store;
  Tensor *target = COPY_ARRAY(ir->arena, given->target, 1);
  target->rank = view->view->rank;
  target->shape = view->view->shape;
  target->buffer = view->view->buffer;
  store.target = target;
  store.subscripts = view_subscripts(to.rewrite, view, given->subscripts);
  return store;
}

StageList split_into_digits(Compilation *c, StageList statements, BufferList needed) {
  Digits digits = {0};
  FOR_EACH (statement, statements) {
    if (statement->loop) return (StageList){0};
    FOR_EACH (store, statement->stores)
      if (!digits.extent) find_digits(c->arena, store, &digits);
  }
  if (!digits.extent) return (StageList){0};
  StageList split = {0};
  FOR_EACH (statement, statements)
    FOR_EACH (store, statement->stores)
      if (store->indices.count > MOST_INDICES ||
          (store->target && !add_view(c, &digits, store->target, needed)))
        return split;
  FOR_EACH (statement, statements) {
    Stage stage = {0};
    FOR_EACH (store, statement->stores)
      PUSH(c->arena, stage.stores, split_store(c->ir, &digits, store));
    PUSH(c->arena, split, stage);
  }
  return split;
}
