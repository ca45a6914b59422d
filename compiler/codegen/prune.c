#include "compiler/codegen/prune.h"

// The emitter has cut the DAG into shallow trees.
static void mark_used(const Expr *tree) {
  if (!tree) return;
  if (tree->op == OP_LOCAL) ((Local *)tree->as.local)->used = true;
  for (int i = 0; i < tree->count; i++) mark_used(tree->args[i]);
}

static bool is_idle(const Statement *statement) {
  if (statement->kind == STATEMENT_FOR || statement->kind == STATEMENT_IF)
    return !statement->body.count;
  return statement->kind == STATEMENT_DECLARE && !statement->local->used &&
         (!statement->value || statement->value->op != OP_CALL);
}

// From the end, so that each statement is met after all that could use it.
void prune(Body *body) {
  int first = body->count;
  for (int i = body->count - 1; i >= 0; i--) {
    Statement *statement = body->items[i];
    prune(&statement->body);
    if (is_idle(statement)) continue;
    mark_used(statement->target);
    mark_used(statement->value);
    mark_used(statement->end);
    body->items[--first] = statement;
  }
  if (first) body->items += first;
  body->capacity = body->count -= first;
}
