#include "compiler/codegen/accumulator.h"

#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

const Expr *combiner_functor(Ir *ir, Op reduction) {
  return spelled(ir, TYPE_BOOL, JOIN(ir->arena, combiner_of(reduction)->merge, "()"));
}

Accumulator accumulator_from(Emitter *e, Op op, Local *local, const Expr *start, ExprList loops) {
  if (!loops.count) {
    add_statement(e, (Statement){STATEMENT_DECLARE, local, .value = emit(e, start)});
    return (Accumulator){op, local_element(e->ir, local, start->type, loops), loops, NULL};
  }
  Accumulator accumulator = {op, declare_array(e, local, start->type, loops), loops, NULL};
  assign_each(e, loops, accumulator.state, start);
  return accumulator;
}

Accumulator accumulator_named(Emitter *e, const char *name, Op op, Type type, ExprList loops) {
  return accumulator_from(e, op, local_of_type(e->ir, name, type), identity_of(e->ir, op, type),
                          loops);
}

Accumulator accumulator_declare(Emitter *e, const Expr *reduction, const Expr *range,
                                ExprList loops) {
  Ir *ir = e->ir;
  Type type = reduction_body(reduction)->type;
  Local *local = local_of_type(ir, reduction->name, type);
  local->invented = !reduction->name;
  if (!reduction->name) local->name = op_info[reduction->op].spelling;
  const Expr *start = identity_of(ir, reduction->op, type);
  const Combiner *combiner = combiner_of(reduction->op);
  const Expr *first = NULL;
  if (combiner->searches) {
    // Only a better term moves the place, so it starts at the first, in case all are the worst.
    const Expr *any = below(ir, index_low(range), index_end(range));
    first = simple(ir, OP_SELECT, any, index_low(range), ir_integer(ir, -1));
    const char *place = local_like(ir, "", ir_op(ir, OP_SELECT, any, range, first))->type;
    local->type = JOIN(ir->arena, local->type, ", ", place);
  }
  if (combiner->state) {
    local->type = JOIN(ir->arena, combiner->state, "<", local->type, ">");
    start = call(ir, type, local->type, start, first, NULL);
  }
  return accumulator_from(e, reduction->op, local, start, loops);
}

void accumulator_step(Emitter *e, const Accumulator *accumulator, const Expr *term,
                      const Expr *at) {
  Ir *ir = e->ir;
  const Expr *state = accumulator->state;
  const Combiner *combiner = combiner_of(accumulator->op);
  if (combiner->state)
    evaluate(
        e, call(ir, TYPE_BOOL, combiner->take, state, term, combiner->searches ? at : NULL, NULL));
  else
    assign(e, state, combiner_step(ir, accumulator->op, state, term));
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
  const Combiner *combiner = combiner_of(accumulator->op);
  const Expr *state = accumulator->state;
  if (!combiner->state) return state;
  return call(ir, combiner->searches ? TYPE_I64 : state->type, combiner->finish, state, NULL);
}
