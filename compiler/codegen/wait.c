#include "compiler/codegen/wait.h"

#include "compiler/codegen/emit.h"

#include <string.h>

typedef LIST(const Local *) LocalList;

static bool is_input(const Compilation *c, const Tensor *tensor) {
  int parameter = tensor->buffer->parameter;
  return parameter >= 0 && c->kernel->parameters.items[parameter].role == ROLE_INPUT;
}

// The tensor that this node itself reads or points into, or null.
static const Tensor *tensor_of(const Function *function, const Expr *node) {
  if (node->op == OP_LOAD || node->op == OP_ADDRESS) return node->as.tensor;
  FOR_EACH (view, function->views)
    if (node->op == OP_LOCAL && node->as.local == view->local) return view->tensor;
  return NULL;
}

static ExprList own_nodes(Arena *arena, const Statement *statement) {
  const Expr *roots[] = {statement->target, statement->value, statement->end};
  return walk_all(arena, roots, COUNT_OF(roots), NULL, NULL);
}

bool touches_only_inputs(const Compilation *c, const Function *function,
                         const Statement *statement) {
  ExprList nodes = own_nodes(c->arena, statement);
  FOR_EACH (node, nodes) {
    const Tensor *tensor = tensor_of(function, *node);
    if (tensor && !is_input(c, tensor)) return false;
  }
  FOR_EACH (inner, statement->body)
    if (!touches_only_inputs(c, function, *inner)) return false;
  return statement->kind != STATEMENT_REPORT;
}

static Statement *call_statement(Ir *ir, const char *function) {
  Statement *statement = NEW(ir->arena, Statement);
  *statement = (Statement){STATEMENT_EVALUATE, .value = call(ir, TYPE_BOOL, function, NULL)};
  return statement;
}

static void append(Arena *arena, Body *body, Body more) {
  FOR_EACH (statement, more) PUSH(arena, *body, *statement);
}

static bool is_call_of(const Expr *expr, const char *start) {
  return expr && expr->op == OP_CALL && !strncmp(expr->as.function, start, strlen(start));
}

// ---- The loads that a body starts with ----

static bool holds_local(LocalList locals, const Local *local) {
  FOR_EACH (item, locals)
    if (*item == local) return true;
  return false;
}

// Whether it uses no variable and no memory. One that `may_load` is a read at such an address.
static bool is_fixed(Arena *arena, const Expr *expr, LocalList variables, bool may_load) {
  ExprList nodes = walk(arena, expr);
  FOR_EACH (item, nodes) {
    const Expr *node = *item;
    if (node->op == OP_LOCAL && holds_local(variables, node->as.local)) return false;
    if (!may_load && (node->op == OP_LOAD || node->op == OP_ADDRESS)) return false;
  }
  return true;
}

// Whether the statement only declares, or fills variables from fixed addresses, so that its loads
// may be made in any order.
static bool only_loads(Arena *arena, const Statement *statement, LocalList *variables,
                       bool is_top) {
  const Expr *value = statement->value;
  switch (statement->kind) {
  case STATEMENT_COMMENT: return true;
  case STATEMENT_DECLARE:
    if (!statement->constant) PUSH(arena, *variables, statement->local);
    return (is_top || statement->constant) && is_fixed(arena, value, *variables, false);
  case STATEMENT_ASSIGN:
    for (int i = 0; i < statement->target->count; i++)
      if (!is_fixed(arena, statement->target->args[i], *variables, false)) return false;
    return statement->target->op == OP_LOCAL &&
           (value->op == OP_LOAD || is_call_of(value, "tk::load")) &&
           is_fixed(arena, value, *variables, true);
  case STATEMENT_FOR:
  case STATEMENT_IF:
    FOR_EACH (inner, statement->body)
      if (!only_loads(arena, *inner, variables, false)) return false;
    return is_fixed(arena, value, *variables, false) &&
           is_fixed(arena, statement->end, *variables, false);
  default: return false;
  }
}

// Lists the variables that are filled from memory that a launch may write.
static void find_late(Compilation *c, const Function *function, Body body, LocalList *late) {
  FOR_EACH (item, body) {
    find_late(c, function, (*item)->body, late);
    if ((*item)->kind == STATEMENT_ASSIGN && !touches_only_inputs(c, function, *item))
      PUSH(c->arena, *late, (*item)->target->as.local);
  }
}

static bool uses(Arena *arena, Body body, const Local *local) {
  FOR_EACH (statement, body) {
    ExprList nodes = own_nodes(arena, *statement);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_LOCAL && (*node)->as.local == local) return true;
    if (uses(arena, (*statement)->body, local)) return true;
  }
  return false;
}

// The statement with only its loads into `chosen`, or only the others; null if that leaves none.
static Statement *with_loads(Arena *arena, const Statement *statement, LocalList chosen,
                             bool keeps_chosen) {
  Statement *copy = COPY_ARRAY(arena, statement, 1);
  if (statement->kind == STATEMENT_ASSIGN)
    return holds_local(chosen, statement->target->as.local) == keeps_chosen ? copy : NULL;
  // It is filled from the end, so that a constant is met after all that could use it.
  int count = statement->body.count;
  copy->body = (Body){NEW_ARRAY(arena, Statement *, count + 1) + count, 0, 0};
  for (int i = count - 1; i >= 0; i--) {
    Statement *inner = statement->body.items[i];
    if (inner->kind != STATEMENT_DECLARE)
      inner = with_loads(arena, inner, chosen, keeps_chosen);
    else if (!uses(arena, copy->body, inner->local))
      inner = NULL;
    if (!inner) continue;
    *--copy->body.items = inner;
    copy->body.capacity = ++copy->body.count;
  }
  return copy->body.count ? copy : NULL;
}

// The leading loads of inputs go before the wait, so they are in flight while the launch before
// this one ends.
static Body with_wait(Compilation *c, const Function *function, Body body) {
  Arena *arena = c->arena;
  LocalList variables = {0}, late = {0};
  Body head = {body.items, 0, 0}, before = {0}, after = {0};
  while (head.count < body.count && only_loads(arena, body.items[head.count], &variables, true))
    head.count++;
  find_late(c, function, head, &late);
  bool loads_early = false;
  FOR_EACH (item, head) {
    bool declares = (*item)->kind == STATEMENT_DECLARE || (*item)->kind == STATEMENT_COMMENT;
    Statement *early_part = declares ? *item : with_loads(arena, *item, late, false);
    Statement *late_part = declares ? NULL : with_loads(arena, *item, late, true);
    if (early_part) PUSH(arena, before, early_part);
    if (late_part) PUSH(arena, after, late_part);
    loads_early |= early_part && !declares;
  }
  if (!loads_early) before.count = after.count = head.count = 0;
  PUSH(arena, before, call_statement(c->ir, "tk::wait_for_earlier_launch"));
  append(arena, &before, after);
  append(arena, &before, (Body){body.items + head.count, body.count - head.count, 0});
  return before;
}

// ---- Skeletons ----

// The field by which the skeleton that ends the function can be told to wait, if nothing has to
// wait before that. Hooks run only when the skeleton calls them.
static Field *skeleton_wait(const Compilation *c, const Function *function) {
  Field *found = NULL;
  for (int i = 0; i < function->body.count - 1; i++) {
    const Statement *statement = function->body.items[i];
    FOR_EACH (field, statement->fields)
      if (!strcmp(field->name, WAITS_ITSELF)) found = field;
    if (statement->kind != STATEMENT_LAMBDA && !is_call_of(statement->value, "tk::prefetch_maps") &&
        !touches_only_inputs(c, function, statement))
      return NULL;
  }
  return found && touches_only_inputs(c, function, function->body.items[function->body.count - 1])
             ? found
             : NULL;
}

static bool branches_at_once(const Compilation *c, const Function *function) {
  FOR_EACH (item, function->body) {
    Statement own = **item;
    own.body = (Body){0};
    bool is_choice = own.kind == STATEMENT_IF || own.kind == STATEMENT_COMMENT || own.constant;
    if (!is_choice || !touches_only_inputs(c, function, &own)) return false;
  }
  return true;
}

void wait_for_earlier_launch(Compilation *c, Function *function, bool has_parts) {
  Field *field = skeleton_wait(c, function);
  if (field) {
    field->value = "true";
  } else if (has_parts && branches_at_once(c, function)) {
    FOR_EACH (item, function->body)
      if ((*item)->kind == STATEMENT_IF) (*item)->body = with_wait(c, function, (*item)->body);
  } else {
    function->body = with_wait(c, function, function->body);
  }
}

void let_next_launch_start(Compilation *c, Function *function) {
  Body body = {0};
  PUSH(c->arena, body, call_statement(c->ir, "tk::let_next_launch_start"));
  append(c->arena, &body, function->body);
  function->body = body;
}
