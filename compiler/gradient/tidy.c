// Decides which values have statements of their own, for a reader's sake. The planner decides anew
// what is stored.
#include "compiler/gradient/derivation.h"

#include "compiler/ir/roots.h"

enum {
  LARGEST_INLINED = 12,       // operations and reads
  LARGEST_REPEATED = 3,       // in the backward kernel
  LARGEST_USER_REPEATED = 12, // the forward one is left more as its author wrote it
  LARGEST_INTEGER_REPEATED = 48,
  DEEPEST_UNNAMED = 48,
};

typedef struct {
  int users, size, height;
  bool reads, is_costly;
} NodeUsage;

static NodeUsage *usage_of(const ExprMap *usages, const Expr *expr) {
  return (NodeUsage *)map_get(usages, expr);
}

static ExprList nodes_of(Arena *arena, const Kernel *kernel, ExprList *roots) {
  FOR_EACH (tensor, kernel->tensors) {
    ExprList own = statement_roots(arena, *tensor);
    FOR_EACH (root, own) PUSH(arena, *roots, *root);
  }
  return walk_all(arena, roots->items, roots->count, NULL, NULL);
}

// The operands that are printed with a node, each time that they are.
static ExprList shown_operands(Ir *ir, const Expr *expr) {
  ExprList shown = {0};
  const Expr *subscript;
  if (expr->op == OP_INDEX || expr->op == OP_PICK) return shown;
  if ((shown = elements_of_table(ir->arena, expr, &subscript)).count) {
    PUSH(ir->arena, shown, subscript);
    return shown;
  }
  if (is_reduction(expr)) {
    PUSH(ir->arena, shown, index_low(reduction_index(expr)));
    PUSH(ir->arena, shown, index_end(reduction_index(expr)));
  }
  Activation activation = activation_of(ir, expr);
  if (activation.kind) {
    PUSH(ir->arena, shown, activation.argument);
    return shown;
  }
  for (int i = is_reduction(expr) || is_square(expr) || is_pad(ir, expr); i < expr->count; i++)
    PUSH(ir->arena, shown, expr->args[i]);
  return shown;
}

// Counts the users of each node that is printed.
static ExprMap count_users(Ir *ir, ExprList roots, ExprList nodes) {
  ExprMap usages = {.arena = ir->arena};
  FOR_EACH (node, nodes) map_put(&usages, *node, NEW(ir->arena, NodeUsage));
  FOR_EACH (root, roots) usage_of(&usages, *root)->users++;
  for (int i = nodes.count - 1; i >= 0; i--) {
    if (!usage_of(&usages, nodes.items[i])->users) continue;
    ExprList shown = shown_operands(ir, nodes.items[i]);
    FOR_EACH (operand, shown) usage_of(&usages, *operand)->users++;
  }
  return usages;
}

static bool deserves_a_name(Arena *arena, const Expr *node, const NodeUsage *usage, int largest) {
  if (node->op == OP_READ || is_size_expression(arena, node)) return false;
  if (usage->height > DEEPEST_UNNAMED) return true;
  if (usage->users < 2) return false;
  if (!usage->reads || !type_is_float(node->type)) return usage->size > LARGEST_INTEGER_REPEATED;
  return usage->size > largest || (usage->is_costly && largest == LARGEST_REPEATED);
}

static Kernel *with_shared_parts_named(Derivation *d, const Kernel *kernel, int largest) {
  ExprList roots = {0}, nodes = nodes_of(d->arena, kernel, &roots);
  ExprMap usages = count_users(d->ir, roots, nodes);
  Writer to = start_writing(d, kernel);
  to.names_results = true;
  FOR_EACH (node, nodes) {
    NodeUsage *usage = usage_of(&usages, *node);
    if (!usage->users) continue;
    bool is_read = (*node)->op == OP_READ;
    *usage = (NodeUsage){usage->users, 1, 1, is_read || (*node)->op == OP_SCALAR,
                         is_reduction(*node) || op_info[(*node)->op].form == FORM_MATH};
    ExprList shown = shown_operands(d->ir, *node);
    FOR_EACH (operand, shown) {
      const NodeUsage *part = usage_of(&usages, *operand);
      usage->size += is_read ? part->size / LARGEST_INLINED : part->size;
      usage->reads |= part->reads;
      usage->is_costly |= part->is_costly && part->reads;
      if (part->height >= usage->height) usage->height = part->height + 1;
    }
    if (usage->size > MAX_LEVELS * LARGEST_INTEGER_REPEATED) usage->height = DEEPEST_UNNAMED + 1;
    if (!deserves_a_name(d->arena, *node, usage, largest)) continue;
    map_put(&to.to_name, *node, *node);
    *usage = (NodeUsage){usage->users, 1, 1, true, false};
  }
  FOR_EACH (tensor, kernel->tensors) copy_statement(&to, *tensor);
  return finish_writing(&to);
}

// By tensor number. A let that is written over stays.
static const bool *find_inlinable(Derivation *d, const Kernel *kernel) {
  bool *may_inline = NEW_ARRAY(d->arena, bool, d->tensor_count);
  FOR_EACH (statement, kernel->tensors) {
    const Tensor *tensor = *statement;
    may_inline[tensor->number] = tensor->kind == TENSOR_LET && variable_of(tensor)->is_invented;
    if (tensor->previous) may_inline[tensor->previous->number] = false;
    if (tensor->kind == TENSOR_FINAL) may_inline[tensor->previous->next->number] = false;
  }
  return may_inline;
}

typedef struct {
  int count, most_in_a_statement;
  bool is_in_step; // the last is by a statement over the same axes
} Uses;

// By tensor number.
static const Uses *find_uses(Derivation *d, const Kernel *kernel) {
  Uses *all = NEW_ARRAY(d->arena, Uses, d->tensor_count);
  FOR_EACH (statement, kernel->tensors) {
    const Tensor *reader = *statement;
    ExprList roots = statement_roots(d->arena, reader);
    ExprList nodes = walk_all(d->arena, roots.items, roots.count, NULL, NULL);
    ExprMap usages = count_users(d->ir, roots, nodes);
    FOR_EACH (node, nodes) {
      if ((*node)->op != OP_READ) continue;
      const Tensor *read = (*node)->as.tensor;
      Uses *uses = &all[read->number];
      int users = usage_of(&usages, *node)->users;
      uses->count += users;
      if (users > uses->most_in_a_statement) uses->most_in_a_statement = users;
      uses->is_in_step = *node == element_of(d->ir, read) && read->loop == reader->loop &&
                         (reader->kind != TENSOR_UPDATED || reader->is_slice || !read->value ||
                          !read->value->nesting) &&
                         (*node)->uses == levels_of(reader->indices);
    }
  }
  return all;
}

// The lets of the normal form go back where they came from, unless one statement repeats them.
Kernel *tidied_forward(Derivation *d, const Kernel *kernel) {
  const bool *may_inline = find_inlinable(d, kernel);
  const Uses *uses = find_uses(d, kernel);
  Writer to = start_writing(d, kernel);
  FOR_EACH (tensor, kernel->tensors)
    if (may_inline[(*tensor)->number] && uses[(*tensor)->number].most_in_a_statement < 2)
      set_image(&to, *tensor, copy_expression(&to, (*tensor)->value));
    else
      copy_statement(&to, *tensor);
  return with_shared_parts_named(d, finish_writing(&to), LARGEST_USER_REPEATED);
}

static bool is_trivial(const Expr *value) {
  if (value->op == OP_NEGATE) value = value->args[0];
  for (int d = 0; value->op == OP_READ && d < value->count; d++)
    if (value->args[d]->op != OP_INDEX && value->args[d]->count) return false;
  return value->op == OP_READ || !value->count;
}

Kernel *tidied_backward(Derivation *d, const Kernel *kernel) {
  // Dropping the trivial lets changes how often the others are used.
  for (int round = 0; round < 2; round++) {
    const Uses *uses = find_uses(d, kernel);
    const bool *may_inline = find_inlinable(d, kernel);
    Writer to = start_writing(d, kernel);
    to.tidies = true;
    FOR_EACH (statement, kernel->tensors) {
      const Tensor *tensor = *statement;
      const Expr *value = may_inline[tensor->number] ? copy_expression(&to, tensor->value) : NULL;
      bool is_small = value && round && uses[tensor->number].count == 1 &&
                      uses[tensor->number].is_in_step &&
                      walk_all(d->arena, &value, 1, outside_reads, NULL).count <= LARGEST_INLINED;
      if (is_small || (value && is_trivial(value)))
        set_image(&to, tensor, value);
      else
        copy_statement(&to, tensor);
    }
    kernel = finish_writing(&to);
  }
  return with_shared_parts_named(d, kernel, LARGEST_REPEATED);
}
