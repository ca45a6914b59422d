// The algebra of softmax, cross entropy and attention. All of it comes from one question: if every
// element of a row statistic moved by the same amount, what would each later value do?
//
// - If no output moves, the statistic is a shift, like the maximum in `exp(s - max)`. Its gradient
//   is 0, so none of the terms that would cancel is written.
// - Any shift then serves as well as the kernel's own. The backward kernel takes the one that makes
//   the total 1, which is the log-sum-exp, so one value is saved for each row and nothing is
//   divided.
// - If a sum of products only scales, the statistic's gradient follows from that sum and its
//   gradient, with no pass over the terms: `sum[j](p * (do . v))` is `do . o`.
#include "compiler/gradient/derivation.h"

#include "compiler/ir/roots.h"

#include <math.h>

// A statistic that reaches further keeps its plain gradient, so that the time stays linear.
enum { MOST_FOLLOWED_STATEMENTS = 100 };

typedef enum { UNMOVED, SHIFTED, SCALED, OTHERWISE } Motion;

// As `source` moves by u, a value gains `degree * rate * u`, or is multiplied by the exp of that.
typedef struct {
  Motion motion;
  double degree;
  const Expr *rate;   // null for 1
  const Expr *source; // the read of the statistic
} Response;

typedef struct {
  Derivation *d;
  const Tensor *statistic;
  Motion start;
  ExprMap of_nodes;
  ExprMap of_tensors; // by their elements
  TensorList moved;
  const Tensor *total; // the first sum of exponentials that divides, or whose logarithm is taken
  TensorList tests;    // lets that compare a moved value with 0
  bool tests_for_infinity;
} Experiment;

static const Response unmoved = {.motion = UNMOVED}, otherwise = {.motion = OTHERWISE};

static Response response_of(const Experiment *x, const Expr *expr) {
  const Response *response = map_get(&x->of_nodes, expr);
  return response ? *response : unmoved;
}

static Response response_of_tensor(const Experiment *x, const Tensor *tensor) {
  const Response *response = map_get(&x->of_tensors, element_of(x->d->ir, tensor));
  return response ? *response : unmoved;
}

static bool are_alike(Response a, Response b) {
  return a.motion == b.motion && a.rate == b.rate && a.source == b.source;
}

static bool are_equal(Response a, Response b) {
  return are_alike(a, b) && fabs(a.degree - b.degree) <= 1e-12 * fabs(a.degree);
}

// `a + sign * b` for shifts, or `a * b ** sign` for scales.
static Response composed(Motion motion, Response a, Response b, double sign) {
  b.degree *= sign;
  if (!a.motion || !b.motion) return (a.motion | b.motion) != motion ? otherwise : a.motion ? a : b;
  if (a.motion != motion || !are_alike(a, b)) return otherwise;
  a.degree += b.degree;
  return fabs(a.degree) <= 1e-12 * fabs(b.degree) ? unmoved : a;
}

static Response shift_times(Ir *ir, Response shift, const Expr *factor, bool divides) {
  if (is_constant(factor)) {
    shift.degree *= divides ? 1 / factor->as.value.real : factor->as.value.real;
    return isnormal(shift.degree) ? shift : otherwise;
  }
  const Expr *rate = shift.rate ? shift.rate : ir_real(ir, factor->type, 1);
  if (rate->type != factor->type) return otherwise;
  shift.rate = !divides         ? real_product(ir, rate, factor)
               : rate == factor ? NULL
                                : real_quotient(ir, rate, factor);
  return shift;
}

static Response converted(Response a, Motion from, Motion to, double factor) {
  return a.motion == from ? (Response){to, a.degree * factor, a.rate, a.source} : otherwise;
}

static void note_total(Experiment *x, const Expr *read) {
  if (x->total || read->op != OP_READ || !is_positive(read)) return;
  const Tensor *total = read->as.tensor;
  Response response = response_of_tensor(x, total);
  if (response.motion != SCALED || total->rank != x->statistic->rank) return;
  // The two may have their axes in different orders.
  const Expr *source = response.source;
  for (int d = 0; d < source->count; d++)
    if (source->args[d]->op != OP_INDEX || index_end(source->args[d]) != x->statistic->shape[d])
      return;
  if (source->uses == levels_of(total->indices)) x->total = total;
}

static Response response_of_read(const Experiment *x, const Expr *read) {
  Ir *ir = x->d->ir;
  if (read->as.tensor == x->statistic) return (Response){x->start, 1, NULL, read};
  Response response = response_of_tensor(x, read->as.tensor);
  if (response.motion == UNMOVED) return response;
  response.source = substitute_all(ir, response.source, read->args, read->count);
  response.rate = substitute_all(ir, response.rate, read->args, read->count);
  return response;
}

// A side that is 0 scales with the other, and one that is infinite shifts with it.
static Response response_of_choice(const Experiment *x, const Expr *choice) {
  const Expr *condition = choice->args[0];
  if (response_of(x, condition).motion) return otherwise;
  Response yes = response_of(x, choice->args[1]), no = response_of(x, choice->args[2]);
  if (condition->op == OP_IS_INF && condition->args[0] == choice->args[1]) return no;
  if (yes.motion && no.motion) return are_equal(yes, no) ? yes : otherwise;
  Response moved = yes.motion ? yes : no;
  const Expr *other = choice->args[yes.motion ? 2 : 1];
  bool follows = moved.motion == SCALED ? is_real(other, 0)
                                        : is_real(other, INFINITY) || is_real(other, -INFINITY);
  return follows ? moved : otherwise;
}

static Response response_of_sum(const Experiment *x, const Expr *sum) {
  Response term = response_of(x, reduction_body(sum));
  if (term.motion != SCALED) return otherwise;
  Levels varies = term.source->needs | (term.rate ? term.rate->needs : 0);
  return varies & reduction_index(sum)->uses ? otherwise : term;
}

// At least one operand moves.
static Response response_of_operation(Experiment *x, const Expr *expr) {
  const Expr *const *args = expr->args;
  Response a = response_of(x, args[0]), b = expr->count > 1 ? response_of(x, args[1]) : unmoved;
  bool divides = expr->op == OP_DIVIDE;
  if (is_test_of_a_total(expr) && a.motion == SCALED) return unmoved;
  if (divides || expr->op == OP_LOG || expr->op == OP_LOG2) note_total(x, args[divides]);
  switch (expr->op) {
  case OP_CAST: return type_is_float(expr->type) && !type_is_f8(expr->as.target) ? a : otherwise;
  case OP_SELECT: return response_of_choice(x, expr);
  case OP_SUM: return response_of_sum(x, expr);
  case OP_NEGATE: return a.motion == SCALED ? a : composed(SHIFTED, unmoved, a, -1);
  case OP_ADD:
  case OP_SUBTRACT:
    if (a.motion == SCALED) return are_equal(a, b) ? a : otherwise;
    return composed(SHIFTED, a, b, expr->op == OP_ADD ? 1 : -1);
  case OP_MULTIPLY:
  case OP_DIVIDE:
    if (a.motion == SHIFTED && !b.motion) return shift_times(x->d->ir, a, args[1], divides);
    if (b.motion == SHIFTED && !a.motion && !divides)
      return shift_times(x->d->ir, b, args[0], false);
    return composed(SCALED, a, b, divides ? -1 : 1);
  case OP_EXP: return converted(a, SHIFTED, SCALED, 1);
  case OP_EXP2: return converted(a, SHIFTED, SCALED, M_LN2);
  case OP_LOG: return converted(a, SCALED, SHIFTED, 1);
  case OP_LOG2: return converted(a, SCALED, SHIFTED, 1 / M_LN2);
  case OP_IS_INF: x->tests_for_infinity = true; return a.motion == SHIFTED ? unmoved : otherwise;
  default: return otherwise;
  }
}

static Response response_of_statement(Experiment *x, const Tensor *tensor) {
  Arena *arena = x->d->arena;
  ExprList roots = statement_roots(arena, tensor);
  ExprList nodes = walk_all(arena, roots.items, roots.count, NULL, NULL);
  bool has_moved = tensor->previous && (tensor->previous == x->statistic ||
                                        response_of_tensor(x, tensor->previous).motion);
  FOR_EACH (node, nodes) {
    bool operand_moves = false;
    for (int i = 0; i < (*node)->count; i++)
      operand_moves |= response_of(x, (*node)->args[i]).motion != UNMOVED;
    Response response = operand_moves            ? response_of_operation(x, *node)
                        : (*node)->op == OP_READ ? response_of_read(x, *node)
                                                 : unmoved;
    if (response.motion == OTHERWISE) return otherwise;
    if (operand_moves && is_test_of_a_total(*node)) {
      if (*node != tensor->value || tensor->kind != TENSOR_LET) return otherwise;
      PUSH(arena, x->tests, tensor);
    }
    if (response.motion)
      map_put(&x->of_nodes, *node, arena_copy(arena, &response, sizeof response));
    has_moved |= response.motion != UNMOVED;
  }
  if (tensor->kind == TENSOR_LET || tensor->kind == TENSOR_DEFINED)
    return response_of(x, tensor->value);
  return has_moved ? otherwise : unmoved;
}

typedef struct {
  const Tensor *tensor;
  Response response;
} Absorber;

typedef LIST(Absorber) Absorbers;

// Follows the statistic at `place` through the statements after it. False if one does neither shift
// nor scale, or if an output moves. With `absorbers`, sums and outputs that scale go there instead,
// and count as unmoved from then on.
static bool follow(Experiment *x, int place, const int *last_readers, Absorbers *absorbers) {
  Derivation *d = x->d;
  const Kernel *kernel = d->forward.kernel;
  x->statistic = kernel->tensors.items[place];
  x->of_nodes = x->of_tensors = (ExprMap){.arena = d->arena};
  int farthest = place + MOST_FOLLOWED_STATEMENTS;
  for (int last = last_readers[x->statistic->number]; ++place <= last;) {
    if (last > farthest) return false;
    const Tensor *tensor = kernel->tensors.items[place];
    Response response = response_of_statement(x, tensor);
    if (!response.motion) continue;
    // A definition in a loop may be what it carries.
    if (response.motion == OTHERWISE || tensor->loop != x->statistic->loop ||
        (tensor->loop && tensor->kind != TENSOR_LET))
      return false;
    bool is_output = tensor->parameter >= 0;
    if (absorbers && response.motion == SCALED &&
        (is_output || without_rounding(tensor->value)->op == OP_SUM)) {
      PUSH(d->arena, *absorbers, (Absorber){tensor, response});
      continue;
    }
    if (is_output) return false;
    map_put(&x->of_tensors, element_of(d->ir, tensor),
            arena_copy(d->arena, &response, sizeof response));
    PUSH(d->arena, x->moved, tensor);
    if (last_readers[tensor->number] > last) last = last_readers[tensor->number];
  }
  return true;
}

// By tensor number, the place of the last statement that uses it.
static const int *find_last_readers(Derivation *d) {
  int *last_readers = NEW_ARRAY(d->arena, int, d->tensor_count);
  const Kernel *kernel = d->forward.kernel;
  for (int place = 0; place < kernel->tensors.count; place++) {
    TensorList used = tensors_used_by(d->arena, kernel->tensors.items[place]);
    FOR_EACH (tensor, used) last_readers[(*tensor)->number] = place;
  }
  return last_readers;
}

static bool is_statistic(const Tensor *tensor) {
  return (tensor->kind == TENSOR_LET || (tensor->kind == TENSOR_DEFINED && !tensor->loop)) &&
         type_is_float(tensor->type) && variable_of(tensor)->is_reduced;
}

void find_shifts(Derivation *d) {
  const int *last_readers = find_last_readers(d);
  const Kernel *kernel = d->forward.kernel;
  for (int place = 0; place < kernel->tensors.count; place++) {
    Variable *variable = variable_of(kernel->tensors.items[place]);
    Experiment x = {d, .start = SHIFTED};
    variable->is_shift = is_statistic(&variable->is) && variable->is.kind == TENSOR_LET &&
                         follow(&x, place, last_readers, NULL);
  }
}

static const Expr *rate_of(Ir *ir, Response response, Type type) {
  const Expr *degree = ir_real(ir, type, response.degree);
  return response.rate ? real_product(ir, degree, simple_cast(ir, type, response.rate)) : degree;
}

// It pays if some sum has an axis that the statistic lacks, as attention's output has. A scale must
// be a divisor, since the gradient is divided by it.
static bool may_bypass(Ir *ir, const Experiment *x, Absorbers absorbers) {
  bool pays = false;
  FOR_EACH (absorber, absorbers) {
    Response response = absorber->response;
    const Tensor *tensor = absorber->tensor;
    if (!is_true(stays_inside(ir, response.source)) || type_is_f8(tensor->type) ||
        tensor->value->type != x->statistic->type ||
        (x->start == SCALED && (response.degree > 0 || response.rate)))
      return false;
    pays |= without_rounding(tensor->value)->op == OP_SUM && tensor->rank > x->statistic->rank;
  }
  return pays;
}

void find_homogeneities(Derivation *d) {
  const int *last_readers = find_last_readers(d);
  const Kernel *kernel = d->forward.kernel;
  for (int place = 0; place < kernel->tensors.count; place++) {
    Variable *variable = variable_of(kernel->tensors.items[place]);
    if (!is_statistic(&variable->is) || variable->is_shift) continue;
    for (Motion start = SHIFTED; start <= SCALED && !variable->is_bypassed; start++) {
      Experiment x = {d, .start = start};
      Absorbers absorbers = {0};
      if (!follow(&x, place, last_readers, &absorbers) || !may_bypass(d->ir, &x, absorbers))
        continue;
      variable->is_bypassed = true;
      FOR_EACH (absorber, absorbers)
        PUSH(d->arena, variable_of(absorber->tensor)->homogeneities,
             (Homogeneity){absorber->response.source,
                           rate_of(d->ir, absorber->response, variable->is.type), start == SCALED});
    }
  }
}

static bool may_normalise(const Experiment *x) {
  if (!x->total || x->total->loop) return false;
  const Variable *total = variable_of(x->total);
  const Expr *rate = response_of_tensor(x, x->total).rate;
  // A rate from the arguments may be 0.
  if (rate && !is_made_of_sizes(x->d->arena, rate)) return false;
  if (total->traits & HAS_UNPROVEN_READ && !total->is_wholly_read) return false;
  FOR_EACH (tensor, x->moved) {
    const Variable *moved = variable_of(*tensor);
    if (moved->stand_in || moved->saved_form || moved->is_displaced) return false;
  }
  FOR_EACH (test, x->tests)
    if ((*test)->loop || variable_of(*test)->traits & HAS_UNPROVEN_READ) return false;
  const Variable *shift = variable_of(x->statistic);
  return x->total->type == shift->is.type && !shift->is_displaced && !shift->saved_form;
}

// The total that goes with an element of the shift.
static const Expr *total_for(const Experiment *x, const Expr *shift) {
  const Expr *source = response_of_tensor(x, x->total).source, *subscripts[MAX_RANK];
  for (int d = 0; d < source->count; d++) subscripts[source->args[d]->as.number] = shift->args[d];
  return ir_read(x->d->ir, x->total, subscripts);
}

static void normalise(const Experiment *x) {
  Derivation *d = x->d;
  Ir *ir = d->ir;
  const Expr *shift = element_of(ir, x->statistic), *total = total_for(x, shift);
  Response of_total = response_of_tensor(x, x->total);
  const Expr *step = real_quotient(ir, simple(ir, OP_LOG, total),
                                   real_negation(ir, rate_of(ir, of_total, total->type)));
  const Expr *value = real_sum(ir, shift, step);
  if (x->tests_for_infinity)
    value = simple(ir, OP_SELECT, simple(ir, OP_IS_INF, shift), shift, value);
  Variable *lse = write_let(&d->forward, "lse", x->statistic, value);
  lse->is_wholly_read = lse->must_be_saved = true;
  FOR_EACH (tensor, x->moved) {
    Variable *moved = variable_of(*tensor);
    Response response = response_of_tensor(x, *tensor);
    Response like_total = {SCALED, of_total.degree, of_total.rate, response.source};
    if (are_equal(response, like_total) && moved->is.type == total->type &&
        is_true(stays_inside(ir, response.source)))
      moved->saved_form = real_quotient(ir, element_of(ir, *tensor), total_for(x, response.source));
    else
      moved->is_displaced = true;
  }
  // A total that was 0 is not made 1.
  FOR_EACH (test, x->tests) variable_of(*test)->must_be_saved = true;
  variable_of(x->statistic)->stand_in = element_of(ir, &lse->is);
  variable_of(x->total)->stand_in = ir_real(ir, total->type, 1);
}

void normalise_totals(Derivation *d) {
  const int *last_readers = find_last_readers(d);
  const Kernel *kernel = d->forward.kernel;
  for (int place = 0, count = kernel->tensors.count; place < count; place++) {
    Experiment x = {d, .start = SHIFTED};
    if (variable_of(kernel->tensors.items[place])->is_shift &&
        follow(&x, place, last_readers, NULL) && may_normalise(&x))
      normalise(&x);
  }
}
