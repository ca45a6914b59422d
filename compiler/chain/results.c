// The hooks that store a chain's results.
#include "compiler/chain/writer.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"

static bool is_fixed_in_a_row(Ir *ir, const Chain *chain, const Expr *expr) {
  return !depends(expr, chain->column) && !contains(ir->arena, expr, held(ir, HELD_PRODUCT));
}

// Gathers what a row's products are all multiplied or divided by, so that each is multiplied once.
static const Expr *gather_row_factors(Rewrite *self, const Expr *expr, const Expr *const *args) {
  Ir *ir = self->ir;
  const Chain *chain = self->context;
  const Expr *product = held(ir, HELD_PRODUCT);
  if (expr->op != OP_MULTIPLY && expr->op != OP_DIVIDE) return NULL;
  bool is_scaled = args[0]->op == OP_MULTIPLY && args[0]->args[0] == product;
  if ((args[0] != product && !is_scaled) || !is_fixed_in_a_row(ir, chain, args[1])) return NULL;
  if (!is_scaled && expr->op == OP_MULTIPLY) return NULL;
  const Expr *factors[] = {is_scaled ? args[0]->args[1] : ir_real(ir, TYPE_F32, 1), args[1]};
  return times(ir, product, ir_node(ir, expr->op, expr->type, expr->as, 2, factors));
}

static const Expr *stored_value(const Writer *writer, const Store *store) {
  Rewrite *gathering = rewrite_create(writer->c->ir);
  gathering->context = (void *)writer->chain;
  gathering->after = gather_row_factors;
  const Expr *value = store->value;
  bool store_rounds = value->op == OP_CAST && value->as.target == store->target->type &&
                      type_is_half(value->as.target) && value->args[0]->type == TYPE_F32;
  return rewrite(gathering, store_rounds ? value->args[0] : value);
}

static const Expr *offset_at(Ir *ir, const Store *store, const Expr *column, const Expr *at) {
  return substitute(ir, tensor_offset(ir, store->target, store->subscripts), column, at);
}

static bool takes_vectors(Ir *ir, const Store *store, const Expr *column) {
  Type type = store->target->type;
  const Expr *start = offset_at(ir, store, column, ir_integer(ir, 0));
  return type_info[type].computed == TYPE_F32 && store->target->buffer->alignment >= 16 &&
         index_end(column)->as.value.integer % 8 == 0 &&
         known_zeros(scaled(ir, start, type_info[type].bytes)) >= 4 &&
         minus(ir, offset_at(ir, store, column, column), start) == column;
}

// Opens a hook of (row, top, total) and, with a column, of (column, product) too.
static const Expr *open_result_hook(Hook *hook, const char *name, const Expr *column) {
  const Expr *at = NULL;
  if (column) {
    at = int_parameter(hook->locals->ir, "column", index_low(column), index_end(column));
    hook->locals->images[column->as.number] = at;
  }
  const Expr *top = hook_takes(hook, HELD_TOP), *total = hook_takes(hook, HELD_TOTAL);
  return open_lambda(hook->writer->e, name, hook->row, top, total, at,
                     hook_takes(hook, HELD_PRODUCT), NULL);
}

static void write_vectors(Writer *writer, const Expr *rows, const Store *store) {
  Ir *ir = writer->c->ir;
  const Expr *column = writer->chain->column;
  Hook hook = hook_start(writer, false);
  const Expr *start = open_lambda(writer->e, "start", hook.row, NULL);
  const Expr *offset = hook_value(&hook, offset_at(ir, store, column, ir_integer(ir, 0)));
  hook_return(&hook,
              ir_node(ir, OP_ADDRESS, TYPE_BOOL, (Payload){.tensor = store->target}, 1, &offset));
  hook = hook_start(writer, false);
  const Expr *value = stored_value(writer, store);
  bool is_scaled = value->op == OP_MULTIPLY && value->args[0] == held(ir, HELD_PRODUCT) &&
                   is_fixed_in_a_row(ir, writer->chain, value->args[1]);
  const Expr *lambda = is_scaled ? open_result_hook(&hook, "factor", NULL)
                                 : open_result_hook(&hook, "value", column);
  hook_return(&hook, hook_value(&hook, is_scaled ? value->args[1] : value));
  evaluate(writer->e, call(ir, TYPE_BOOL, is_scaled ? ".write_scaled" : ".write_vectors", rows,
                           start, lambda, NULL));
}

static void write_singly(Writer *writer, const Expr *rows, const Store *store, const Expr *column) {
  Ir *ir = writer->c->ir;
  Hook hook = hook_start(writer, false);
  const Expr *write = open_result_hook(&hook, "store", column);
  const Expr *place[] = {hook_value(&hook, tensor_offset(ir, store->target, store->subscripts)),
                         ir_bool(ir, true)};
  const Expr *value = hook_value(&hook, stored_value(writer, store));
  assign(writer->e, ir_node(ir, OP_LOAD, value->type, (Payload){.tensor = store->target}, 2, place),
         value);
  hook_end(&hook);
  evaluate(writer->e,
           call(ir, TYPE_BOOL, column ? ".write_elements" : ".write_rows", rows, write, NULL));
}

void write_results(Writer *writer, const Expr *tile) {
  Ir *ir = writer->c->ir;
  const Chain *chain = writer->chain;
  Scope *around = writer->e->scope;
  const Expr *rows = object_parameter(ir, "rows"),
             *write = open_lambda(writer->e, "write", rows, NULL);
  FOR_EACH (store, chain->results) {
    const Expr *column = list_holds(&store->indices, chain->column) ? chain->column : NULL;
    PUSH(ir->arena, writer->function->written, store->target->buffer);
    if (column && takes_vectors(ir, store, column))
      write_vectors(writer, rows, store);
    else
      write_singly(writer, rows, store, column);
  }
  leave_to(writer->e, around);
  evaluate(writer->e, call(ir, TYPE_BOOL, ".write", tile, write, NULL));
}
