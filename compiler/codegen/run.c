#include "compiler/codegen/run.h"

#include "compiler/ir/prove.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

enum { WIDEST_ACCESS = 16, MOST_CONJUNCTS = 64 };

const Expr *address_of(Ir *ir, const Tensor *tensor, const Expr *offset) {
  return ir_node(ir, OP_ADDRESS, TYPE_I64, (Payload){.tensor = tensor}, 1, &offset);
}

static bool is_lane(const Expr *atom) { return atom->op == OP_INDEX && (atom->uses & LANE_MASK); }

// A lane, or a lane under // as when two values share a byte.
static bool can_start_run(Term term) {
  if (is_lane(term.atom)) return term.factor == 1 || term.factor == -1;
  return term.factor == 1 && term.atom->op == OP_FLOOR_DIVIDE && is_lane(term.atom->args[0]) &&
         is_constant(term.atom->args[1]);
}

// Narrows the run by one condition. `last` is the slowest of its terms.
static bool restrict_run(Ir *ir, Run *run, Term last, const Expr *condition, int *budget) {
  if (!(condition->needs & run->lanes)) {
    run->wanted = both(ir, run->wanted, condition);
    return true;
  }
  if (--*budget < 0) return false;
  if (condition->op == OP_AND)
    return restrict_run(ir, run, last, condition->args[0], budget) &&
           restrict_run(ir, run, last, condition->args[1], budget);
  Linear gap;
  if (!is_lane(last.atom) || !gap_of_comparison(condition, true, &gap)) return false;
  for (int i = 0; i < gap.count; i++)
    if (gap.terms[i].atom->type != TYPE_I64) return false;
  int64_t sign = linear_factor(&gap, last.atom);
  if (sign != 1 && sign != -1) return false;
  linear_add_atom(&gap, last.atom, -sign);
  const Expr *rest = linear_expr(ir, &gap);
  if (rest->needs & run->lanes || !range_within(rest->range, INT64_MIN / 1024, INT64_MAX / 1024))
    return false;
  // The lane is at least -rest, or below rest + 1.
  const Expr *edge =
      scaled(ir, sign > 0 ? scaled(ir, rest, -1) : shifted(ir, rest, 1), last.factor);
  if (last.factor < 0) edge = shifted(ir, edge, run->width);
  if ((sign > 0) == (last.factor > 0))
    run->from = run->from ? simple(ir, OP_MAX, run->from, edge) : edge;
  else
    run->to = run->to ? simple(ir, OP_MIN, run->to, edge) : edge;
  return true;
}

static bool run_of_terms(Ir *ir, const Tensor *tensor, const Expr *offset, const Expr *guard,
                         const Term *terms, int count, Run *run) {
  *run = (Run){.width = 1, .element = ir_integer(ir, 0), .wanted = ir_bool(ir, true)};
  for (int i = 0; i < count; i++) {
    run->lanes |= terms[i].atom->uses;
    run->width *= (int)terms[i].atom->range.high + 1;
    run->element = plus(ir, run->element, scaled(ir, terms[i].atom, terms[i].factor));
  }
  if (terms[0].factor < 0) run->element = shifted(ir, run->element, run->width - 1);
  const Expr *base = minus(ir, offset, run->element);
  int budget = MOST_CONJUNCTS;
  if (base->needs & run->lanes || !restrict_run(ir, run, terms[count - 1], guard, &budget))
    return false;
  int64_t known = (int64_t)type_info[tensor->type].bytes << smaller(known_zeros(base), 4);
  run->alignment = (int)smaller(smaller(known, tensor->buffer->alignment), WIDEST_ACCESS);
  run->address = address_of(ir, tensor, base);
  return true;
}

bool find_run(Ir *ir, const Tensor *tensor, const Expr *offset, const Expr *guard, Run *run) {
  Linear sum = linear_of(offset);
  Term chain[MAX_AXES + 1];
  int count = 0;
  int64_t width = 1;
  for (int i = 0; i < sum.count; i++) {
    Term term = sum.terms[i];
    bool follows = count && is_lane(term.atom) && term.factor == width && chain[0].factor > 0;
    if (count ? !follows : !can_start_run(term)) continue;
    chain[count++] = term;
    width *= term.atom->range.high + 1;
    i = -1;
  }
  for (; count; count--)
    if (run_of_terms(ir, tensor, offset, guard, chain, count, run)) return true;
  return false;
}

static int run_bytes(const Run *run) {
  return run->width * type_info[run->address->as.tensor->type].bytes;
}

void let_run_overhang(Ir *ir, Run *run) {
  const Tensor *tensor = run->address->as.tensor;
  if (tensor->buffer->strides) return;
  const Expr *elements = tensor_elements(ir, tensor), *start = run->address->args[0];
  bool aligned = run->alignment % run_bytes(run) == 0;
  if (run->from) run->from = scaled(ir, start, -1);
  if (run->to) run->to = minus(ir, elements, start);
  if (aligned && (INT64_C(1) << smaller(known_zeros(elements), 8)) % run->width == 0)
    run->to = NULL;
  if (aligned) run->from = NULL;
}

const Expr *run_call(Ir *ir, const Run *run, const char *helper, const Expr *values) {
  int bytes = run_bytes(run);
  if (run->from || run->to) helper = arena_printf(ir->arena, "%s_part", helper);
  const char *function =
      run->alignment >= smaller(bytes & -bytes, WIDEST_ACCESS)
          ? arena_printf(ir->arena, "%s<%d>", helper, run->width)
          : arena_printf(ir->arena, "%s<%d, %d>", helper, run->width, run->alignment);
  const Expr *args[4] = {run->address, values};
  int count = values ? 2 : 1;
  if (run->from || run->to) {
    args[count++] = run->from ? run->from : ir_integer(ir, 0);
    args[count++] = run->to ? run->to : ir_integer(ir, run->width);
  }
  return ir_node(ir, OP_CALL, TYPE_BOOL, (Payload){.function = function}, count, args);
}

static const Expr *bounded_call(Ir *ir, const Run *run, const char *helper, const Expr *values,
                                const Expr *last) {
  const Expr *args[5] = {run->address, values};
  int count = values ? 2 : 1;
  args[count++] = run->from ? run->from : ir_integer(ir, 0);
  args[count++] = run->to ? run->to : ir_integer(ir, run->width);
  if (last) args[count++] = last;
  const char *function = arena_printf(ir->arena, "%s<%d>", helper, run->width);
  return ir_node(ir, OP_CALL, TYPE_BOOL, (Payload){.function = function}, count, args);
}

const Expr *run_load(Ir *ir, const Run *run, bool eagerly, const char **type) {
  const Tensor *tensor = run->address->as.tensor;
  bool straddles =
      run_bytes(run) == WIDEST_ACCESS && run->alignment <= 2 && !tensor->buffer->strides;
  *type = arena_printf(ir->arena, "tk::%s<%s, %d>", straddles ? "Straddle" : "Pack",
                       type_info[tensor->type].cuda, run->width);
  eagerly &=
      run_bytes(run) == WIDEST_ACCESS && run->alignment == WIDEST_ACCESS && !run->from && !run->to;
  if (!straddles) return run_call(ir, run, eagerly ? "tk::load_eagerly" : "tk::load", NULL);
  const Expr *first = run->address->args[0], *end = shifted(ir, first, 2 * (int64_t)run->width);
  const Expr *room = both(ir, below(ir, ir_integer(ir, run->width), first),
                          below(ir, end, tensor_elements(ir, tensor)));
  return bounded_call(ir, run, "tk::load_straddling", NULL, room);
}

const Expr *run_store(Ir *ir, const Run *run, const Expr *values) {
  int bytes = run_bytes(run);
  bool is_long =
      bytes > WIDEST_ACCESS && bytes % WIDEST_ACCESS == 0 && run->alignment == WIDEST_ACCESS;
  return is_long ? bounded_call(ir, run, "tk::store_long", values, NULL)
                 : run_call(ir, run, "tk::store", values);
}
