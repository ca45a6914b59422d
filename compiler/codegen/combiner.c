#include "compiler/codegen/combiner.h"

#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

static bool picks_a_place(Op op) { return op == OP_ARGMAX || op == OP_ARGMIN; }

const Expr *combiner_functor(Ir *ir, Op reduction) {
  static const char *const names[OP_COUNT] = {
      [OP_SUM] = "tk::Sum()",     [OP_PRODUCT] = "tk::Product()", [OP_MAXIMUM] = "tk::Max()",
      [OP_MINIMUM] = "tk::Min()", [OP_ARGMAX] = "tk::ArgMax()",   [OP_ARGMIN] = "tk::ArgMin()"};
  return spelled(ir, TYPE_BOOL, names[reduction]);
}

const Expr *combiner_identity(Ir *ir, Op reduction, Type type) {
  if (picks_a_place(reduction)) reduction = reduction == OP_ARGMAX ? OP_MAXIMUM : OP_MINIMUM;
  return ir_constant(ir, type, value_identity(reduction, type));
}

static Accumulator declare_state(Emitter *e, Op op, Local *local, const Expr *start,
                                 ExprList loops) {
  if (!loops.count) {
    add_statement(e, (Statement){STATEMENT_DECLARE, local, .value = emit(e, start)});
    return (Accumulator){op, local_element(e->ir, local, start->type, loops), loops, NULL};
  }
  Accumulator accumulator = {op, declare_array(e, local, start->type, loops), loops, NULL};
  assign_each(e, loops, accumulator.state, start);
  return accumulator;
}

Accumulator accumulator_named(Emitter *e, const char *name, Op op, Type type, ExprList loops) {
  return declare_state(e, op, local_of_type(e->ir, name, type), combiner_identity(e->ir, op, type),
                       loops);
}

Accumulator accumulator_declare(Emitter *e, const Expr *reduction, const Expr *range,
                                ExprList loops) {
  Ir *ir = e->ir;
  Type type = reduction_body(reduction)->type;
  Local *local = local_of_type(ir, reduction->name, type);
  local->invented = !reduction->name;
  if (!reduction->name) local->name = op_info[reduction->op].spelling;
  const Expr *start = combiner_identity(ir, reduction->op, type);
  if (picks_a_place(reduction->op)) {
    // Only a better term moves the place, so it starts at the first, in case all are the worst.
    const Expr *any = below(ir, index_low(range), index_end(range));
    const Expr *first = simple(ir, OP_SELECT, any, index_low(range), ir_integer(ir, -1));
    const char *place = local_like(ir, "", ir_op(ir, OP_SELECT, any, range, first))->type;
    local->type = arena_printf(ir->arena, "tk::Best<%s, %s>", local->type, place);
    start = call(ir, type, local->type, start, first, NULL);
  }
  return declare_state(e, reduction->op, local, start, loops);
}

void accumulator_step(Emitter *e, const Accumulator *accumulator, const Expr *term,
                      const Expr *at) {
  Ir *ir = e->ir;
  const Expr *state = accumulator->state;
  if (picks_a_place(accumulator->op)) {
    const char *method = accumulator->op == OP_ARGMAX ? ".keep_larger" : ".keep_smaller";
    evaluate(e, call(ir, TYPE_BOOL, method, state, term, at, NULL));
  } else if (accumulator->op == OP_SUM && term->op == OP_MULTIPLY && type_is_float(term->type)) {
    assign(e, state, ir_op(ir, OP_FMA, term->args[0], term->args[1], state));
  } else {
    assign(e, state, ir_op(ir, reduction_step(accumulator->op), state, term));
  }
}

void accumulator_expect(Emitter *e, Accumulator *accumulator, double most_terms) {
  Type type = accumulator->state->type;
  if (accumulator->op == OP_SUM && type_is_float(type) && most_terms > LONGEST_PLAIN_SUM)
    accumulator->banked = accumulator_named(e, "banked", OP_SUM, type, accumulator->loops).state;
}

void accumulator_bank(Emitter *e, const Accumulator *accumulator) {
  if (!accumulator->banked) return;
  Scope *around = e->scope;
  open_unrolled(e, accumulator->loops, (ExprList){0});
  evaluate(e, call(e->ir, TYPE_BOOL, "tk::bank", accumulator->state, accumulator->banked, NULL));
  leave_to(e, around);
}

void accumulator_withdraw(Emitter *e, Accumulator *accumulator) {
  if (accumulator->banked)
    assign_each(e, accumulator->loops, accumulator->state,
                ir_op(e->ir, OP_ADD, accumulator->state, accumulator->banked));
  accumulator->banked = NULL;
}

void accumulator_merge(Emitter *e, const Accumulator *accumulator, const char *function) {
  const Expr *state = accumulator->state, *functor = combiner_functor(e->ir, accumulator->op);
  assign_each(e, accumulator->loops, state,
              call(e->ir, state->type, function, state, functor, NULL));
}

const Expr *accumulator_result(Ir *ir, const Accumulator *accumulator) {
  if (!picks_a_place(accumulator->op)) return accumulator->state;
  return call(ir, TYPE_I64, ".place", accumulator->state, NULL);
}
