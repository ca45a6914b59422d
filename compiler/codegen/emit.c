#include "compiler/codegen/emit.h"

#include "compiler/codegen/accumulator.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "runtime/base/text.h"

#include <stdarg.h>

enum { LARGEST_TREE = 16, LARGEST_REPEATED_OFFSET = 7, COSTLY_OPERATION = 8 };

static void open_scope(Emitter *e, Body *body) {
  Scope *scope = NEW(e->ir->arena, Scope);
  *scope = (Scope){e->scope, body, {.arena = e->ir->arena}};
  e->scope = scope;
}

Emitter emitter_start(Ir *ir, Body *body, int free_level) {
  Emitter e = {.ir = ir, .free_level = free_level, .longest_unrolled = LONGEST_UNROLLED_LOOP};
  open_scope(&e, body);
  return e;
}

Statement *add_statement(Emitter *e, Statement statement) {
  Statement *added = arena_copy(e->ir->arena, &statement, sizeof statement);
  PUSH(e->ir->arena, *e->scope->body, added);
  return added;
}

void add_comment(Emitter *e, const char *text) {
  add_statement(e, (Statement){STATEMENT_COMMENT, .text = text});
}

void assign(Emitter *e, const Expr *target, const Expr *value) {
  const Expr *parts[MAX_RANK + 1] = {value};
  for (int i = 0; i < target->count; i++) parts[i + 1] = target->args[i];
  emit_all(e, parts, target->count + 1);
  target = ir_node(e->ir, target->op, target->type, target->as, target->count, parts + 1);
  add_statement(e, (Statement){STATEMENT_ASSIGN, .target = target, .value = parts[0]});
}

void assign_each(Emitter *e, ExprList loops, const Expr *target, const Expr *value) {
  Scope *around = e->scope;
  open_unrolled(e, loops, (ExprList){&value, 1, 1});
  assign(e, target, value);
  leave_to(e, around);
}

void evaluate(Emitter *e, const Expr *effect) {
  add_statement(e, (Statement){STATEMENT_EVALUATE, .value = emit(e, effect)});
}

Local *local_of_type(Ir *ir, const char *name, Type type) {
  Local *local = NEW(ir->arena, Local);
  const TypeInfo *info = &type_info[type];
  *local =
      (Local){name, info->cuda, {info->lowest, info->highest}, type == TYPE_I64, .invented = true};
  return local;
}

Local *local_like(Ir *ir, const char *name, const Expr *like) {
  bool narrow = like->type == TYPE_I64 && range_fits(like->range, TYPE_I32);
  Local *local = local_of_type(ir, name, narrow ? TYPE_I32 : like->type);
  local->range = like->range;
  return local;
}

const Expr *local_element(Ir *ir, const Local *local, Type type, ExprList subscripts) {
  return ir_node(ir, OP_LOCAL, type, (Payload){.local = local}, subscripts.count, subscripts.items);
}

const Expr *declare_array(Emitter *e, Local *local, Type type, ExprList loops) {
  Statement *declaration = add_statement(e, (Statement){STATEMENT_DECLARE, .local = local});
  FOR_EACH (loop, loops) PUSH(e->ir->arena, declaration->extents, (int)(*loop)->range.high + 1);
  return local_element(e->ir, local, type, loops);
}

static const Expr *bind(Emitter *e, Local *local, Type type, const Expr *tree, bool exact) {
  add_statement(
      e, (Statement){STATEMENT_DECLARE, local, .constant = true, .exact = exact, .value = tree});
  return local_element(e->ir, local, type, (ExprList){0});
}

const Expr *declare_constant(Emitter *e, const char *name, const Expr *value) {
  return bind(e, local_like(e->ir, name, value), value->type, emit(e, value), false);
}

const Expr *call(Ir *ir, Type type, const char *function, ...) {
  const Expr *args[MAX_RANK];
  int count = 0;
  va_list operands;
  va_start(operands, function);
  while ((args[count] = va_arg(operands, const Expr *))) count++;
  va_end(operands);
  return ir_node(ir, OP_CALL, type, (Payload){.function = function}, count, args);
}

const Expr *spelled(Ir *ir, Type type, const char *text) {
  return local_element(ir, local_of_type(ir, text, type), type, (ExprList){0});
}

static const Expr *held_value(const Emitter *e, const Expr *expr) {
  const Expr *value = NULL;
  for (const Scope *scope = e->scope; scope && !value; scope = scope->outer)
    value = map_get(&scope->values, expr);
  return value;
}

Statement *open_loop(Emitter *e, const Expr *index, bool unrolled) {
  const Expr *low = emit(e, index_low(index)), *end = emit(e, index_end(index));
  if (end->count) end = bind(e, local_like(e->ir, "end", end), TYPE_I64, end, !end->needs);
  bool narrow = range_fits(low->range, TYPE_I32) && range_fits(end->range, TYPE_I32);
  Local *local =
      local_of_type(e->ir, index->name ? index->name : "i", narrow ? TYPE_I32 : TYPE_I64);
  local->range = index->range;
  local->invented = index->as.number < e->free_level;
  Statement *loop = add_statement(
      e, (Statement){STATEMENT_FOR, local, .unrolled = unrolled, .value = low, .end = end});
  loop->extent = minus(e->ir, index_end(index), index_low(index));
  open_scope(e, &loop->body);
  map_put(&e->scope->values, index, local_element(e->ir, local, TYPE_I64, (ExprList){0}));
  return loop;
}

void open_unrolled(Emitter *e, ExprList loops, ExprList roots_to_hoist) {
  for (int i = 0; i < loops.count; i++) {
    hoist(e, roots_to_hoist, ~(loops.items[i]->uses - 1));
    open_loop(e, loops.items[i], true);
  }
}

void open_if(Emitter *e, const Expr *condition) {
  if (is_integer(condition, 1)) return;
  open_scope(e, &add_statement(e, (Statement){STATEMENT_IF, .value = emit(e, condition)})->body);
}

void open_while(Emitter *e, const Expr *call) {
  open_scope(e, &add_statement(e, (Statement){STATEMENT_WHILE, .value = call})->body);
}

const Expr *open_lambda(Emitter *e, const char *name, ...) {
  Statement *lambda = add_statement(
      e, (Statement){STATEMENT_LAMBDA, .local = local_of_type(e->ir, name, TYPE_BOOL)});
  va_list parameters;
  va_start(parameters, name);
  for (const Expr *next; (next = va_arg(parameters, const Expr *));)
    PUSH(e->ir->arena, lambda->parameters, (Local *)next->as.local);
  va_end(parameters);
  open_scope(e, &lambda->body);
  return local_element(e->ir, lambda->local, TYPE_BOOL, (ExprList){0});
}

void emit_return(Emitter *e, const Expr *value) {
  add_statement(e, (Statement){STATEMENT_RETURN, .value = emit(e, value)});
}

const Expr *parameter(Ir *ir, const char *name, const Expr *like) {
  return local_element(ir, local_like(ir, name, like), like->type, (ExprList){0});
}

// Opens a loop over stretches of `index`, and gives the index within one.
static const Expr *open_stretches(Emitter *e, const Expr *index) {
  Ir *ir = e->ir;
  const Expr *count = divided_up(ir, index_extent(ir, index), TERMS_BETWEEN_BANKINGS);
  const Expr *stretch = ir_index(ir, e->free_level, ir_integer(ir, 0), count, "stretch");
  open_loop(e, stretch, false);
  e->free_level++;
  const Expr *low = plus(ir, index_low(index), scaled(ir, stretch, TERMS_BETWEEN_BANKINGS));
  const Expr *end = simple(ir, OP_MIN, shifted(ir, low, TERMS_BETWEEN_BANKINGS), index_end(index));
  return ir_index(ir, e->free_level, low, end, index->name);
}

// The loop gets a level of its own, since the reduction's may be that of a loop around it.
static const Expr *emit_reduction(Emitter *e, const Expr *reduction) {
  Ir *ir = e->ir;
  int free_level = e->free_level;
  const Expr *old = reduction_index(reduction);
  const Expr *index = ir_index(ir, free_level, index_low(old), index_end(old), old->name);
  const Expr *term = substitute(ir, reduction_body(reduction), old, index);
  hoist(e, (ExprList){&term, 1, 1}, index->uses);
  Accumulator accumulator = accumulator_declare(e, reduction, index, (ExprList){0});
  const Expr *extent = minus(ir, index_end(index), index_low(index));
  if (free_level + 2 * reduction->nesting < MAX_LEVELS)
    accumulator_expect(e, &accumulator, (double)extent->range.high);
  Scope *around = e->scope;
  if (accumulator.banked) {
    index = open_stretches(e, index);
    term = substitute(ir, reduction_body(reduction), old, index);
  }
  Scope *stretch = e->scope;
  open_loop(e, index, is_constant(extent) && extent->range.high <= e->longest_unrolled)->reduces =
      true;
  e->free_level++;
  accumulator_step(e, &accumulator, term, index);
  e->free_level = free_level;
  leave_to(e, stretch);
  accumulator_bank(e, &accumulator);
  leave_to(e, around);
  accumulator_withdraw(e, &accumulator);
  return accumulator_result(ir, &accumulator);
}

static bool is_rare_choice(const Expr *expr) { return expr->op == OP_SELECT && expr->as.is_rare; }

static const Expr *emit_rare_choice(Emitter *e, const Expr *choice) {
  const Expr *parts[] = {choice->args[0], choice->args[2]};
  emit_all(e, parts, COUNT_OF(parts));
  Local *local = local_like(e->ir, "chosen", choice);
  add_statement(e, (Statement){STATEMENT_DECLARE, local, .value = parts[1]});
  const Expr *chosen = local_element(e->ir, local, choice->type, (ExprList){0});
  Scope *around = e->scope;
  open_if(e, parts[0]);
  evaluate(e, call(e->ir, TYPE_BOOL, "tk::keep_branch", NULL));
  assign(e, chosen, choice->args[1]);
  leave_to(e, around);
  return chosen;
}

// Each lane of the team takes the terms that lie a team apart.
static const Expr *emit_in_team(Emitter *e, const Expr *reduction) {
  Ir *ir = e->ir;
  int team = e->team;
  const Expr *old = reduction_index(reduction), *extent = index_extent(ir, old);
  if (team <= 1 || !merges_results(reduction->op) || extent->range.high < team)
    return emit_reduction(e, reduction);
  const Expr *steps = divided_up(ir, minus(ir, extent, e->team_lane), team);
  const Expr *step = ir_index(ir, old->as.number, ir_integer(ir, 0), steps, old->name);
  const Expr *at = plus(ir, index_low(old), plus(ir, scaled(ir, step, team), e->team_lane));
  const Expr *own =
      ir_op(ir, reduction->op, step, substitute(ir, reduction_body(reduction), old, at));
  e->team = 1;
  own = emit_reduction(e, ir_name(own, reduction->name));
  e->team = team;
  const char *merge = arena_printf(ir->arena, "tk::reduce_team<%d>", team);
  assign(e, own, call(ir, own->type, merge, own, combiner_functor(ir, reduction->op), NULL));
  return own;
}

static bool is_plain_operation(const Expr *expr, const void *context) {
  return !is_reduction(expr) && !is_rare_choice(expr) && expr->op != OP_POSITION &&
         !held_value(context, expr);
}

typedef struct {
  const Expr *tree;
  int size, uses;
  bool is_costly; // enough that the CUDA compiler would branch around it
} Pending;

static const char *default_name(const Expr *expr) {
  if (expr->op == OP_LOAD) return expr->as.tensor->name;
  return expr->type == TYPE_BOOL ? "holds" : expr->type == TYPE_I64 ? "at" : "t";
}

static bool deserves_a_variable(const Expr *expr, const Pending *pending) {
  if (!pending->tree->count || expr->op == OP_LOCAL || expr->op == OP_ADDRESS) return false;
  if (expr->op == OP_CALL && !expr->name) return false;
  if (expr->name || pending->size > LARGEST_TREE) return true;
  bool is_offset = expr->type == TYPE_I64 && expr->op != OP_LOAD;
  return pending->uses > 1 && !(is_offset && pending->size <= LARGEST_REPEATED_OFFSET);
}

static void build_tree(Emitter *e, const ExprMap *pendings, const Expr *expr, Pending *pending) {
  pending->size = 1;
  if ((pending->tree = held_value(e, expr))) return;
  if (is_reduction(expr) || is_rare_choice(expr)) {
    pending->tree = is_reduction(expr) ? emit_in_team(e, expr) : emit_rare_choice(e, expr);
    map_put(&e->scope->values, expr, pending->tree);
    return;
  }
  if (expr->op == OP_POSITION) {
    pending->tree = emit(e, expr->args[0]);
  } else {
    const Expr *args[MAX_RANK];
    for (int i = 0; i < expr->count; i++) {
      const Pending *operand = map_get(pendings, expr->args[i]);
      args[i] = operand->tree;
      pending->size += expr->op == OP_LOCAL ? 0 : operand->size;
    }
    pending->tree = ir_node(e->ir, expr->op, expr->type, expr->as, expr->count, args);
  }
  bool is_place = expr->op == OP_POSITION; // its variable carries what is known of its range
  if (!is_place && !deserves_a_variable(expr, pending)) return;
  Local *local = local_like(e->ir, expr->name ? expr->name : default_name(expr), expr);
  local->invented = !expr->name;
  pending->tree = bind(e, local, expr->type, pending->tree, is_place);
  pending->size = 1;
  map_put(&e->scope->values, expr, pending->tree);
}

static bool tests_floats(const Expr *condition) {
  OpForm form = op_info[condition->op].form;
  return form == FORM_TEST || (form == FORM_COMPARISON && type_is_float(condition->args[0]->type));
}

// A side that counts as used twice gets a variable.
static void count_uses(const Emitter *e, const ExprMap *pendings, const Expr *expr, Pending *own) {
  bool speculates = e->avoids_branches && expr->op == OP_SELECT && tests_floats(expr->args[0]);
  own->is_costly = type_is_float(expr->type) && op_info[expr->op].cost >= COSTLY_OPERATION;
  for (int j = 0; j < expr->count; j++) {
    Pending *operand = (Pending *)map_get(pendings, expr->args[j]);
    operand->uses += 1 + (speculates && j && operand->is_costly);
    own->is_costly |= operand->is_costly;
  }
}

// With `keep`, each root is left in a variable.
static void emit_roots(Emitter *e, const Expr **exprs, int count, bool keep) {
  Arena *arena = e->ir->arena;
  ExprList nodes = walk_all(arena, exprs, count, is_plain_operation, e);
  Pending *all = NEW_ARRAY(arena, Pending, nodes.count);
  ExprMap pendings = {.arena = arena};
  for (int i = 0; i < nodes.count; i++) {
    const Expr *expr = nodes.items[i];
    map_put(&pendings, expr, &all[i]);
    if (expr->op != OP_INDEX && is_plain_operation(expr, e))
      count_uses(e, &pendings, expr, &all[i]);
  }
  for (int i = 0; i < count; i++) ((Pending *)map_get(&pendings, exprs[i]))->uses += 1 + keep;
  for (int i = 0; i < nodes.count; i++) build_tree(e, &pendings, nodes.items[i], &all[i]);
  for (int i = 0; i < count; i++) exprs[i] = ((Pending *)map_get(&pendings, exprs[i]))->tree;
}

void emit_all(Emitter *e, const Expr **exprs, int count) { emit_roots(e, exprs, count, false); }

const Expr *emit(Emitter *e, const Expr *expr) {
  emit_all(e, &expr, 1);
  return expr;
}

// Cheaper values are left for the CUDA compiler to move, which reads better.
static bool is_worth_hoisting(const Expr *expr) {
  if (expr->op == OP_CALL || expr->op == OP_INDEX || !expr->count) return false;
  return expr->name || is_reduction(expr) || expr->op == OP_LOAD ||
         (type_is_float(expr->type) && op_info[expr->op].cost > 4);
}

void hoist(Emitter *e, ExprList roots, Levels levels) {
  Arena *arena = e->ir->arena;
  ExprList nodes = walk_all(arena, roots.items, roots.count, is_plain_operation, e), fixed = {0};
  FOR_EACH (node, nodes) {
    if (!((*node)->needs & levels) && is_worth_hoisting(*node)) PUSH(arena, fixed, *node);
  }
  emit_roots(e, fixed.items, fixed.count, true);
}
