#include "compiler/batch/batch.h"

#include "compiler/gradient/names.h"
#include "compiler/gradient/source.h"
#include "compiler/ir/roots.h"
#include "compiler/ir/walk.h"

typedef struct {
  Ir *ir;
  Kernel *kernel;
  bool *varies;             // by tensor: it differs from one of the batch to the next
  const Expr *size, *index; // of the batch
  ExprMap lifted;
} Batcher;

static void refuse_batch(const Batcher *b, Span span, const char *why) {
  Arena *arena = b->ir->arena;
  const char *message =
      arena_printf(arena, "kernel '%s' cannot take a batch, since %s", b->kernel->name, why);
  arena_abandon(
      arena, fail(TK_ERROR_PROGRAM, "%s", source_error(arena, b->kernel->source, span, message)));
}

// ---- What varies ----

static bool reads_what_varies(const Batcher *b, ExprList roots) {
  ExprList nodes = walk_all(b->ir->arena, roots.items, roots.count, NULL, NULL);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ && b->varies[(*node)->as.tensor->number]) return true;
  return false;
}

// The versions of one tensor have one shape. Gives whether that told anything new.
static bool vary_together(const Batcher *b, const Tensor *one, const Tensor *other) {
  if (!other || b->varies[one->number] == b->varies[other->number]) return false;
  return b->varies[one->number] = b->varies[other->number] = true;
}

static void find_what_varies(const Batcher *b) {
  FOR_EACH (it, b->kernel->tensors) {
    int parameter = (*it)->parameter;
    b->varies[(*it)->number] |= parameter >= 0 && b->kernel->parameters.items[parameter].result;
  }
  for (bool changed = true; changed;) {
    changed = false;
    FOR_EACH (it, b->kernel->tensors) {
      const Tensor *tensor = *it;
      if (!b->varies[tensor->number] && reads_what_varies(b, statement_roots(b->ir->arena, tensor)))
        changed = b->varies[tensor->number] = true;
      changed |= vary_together(b, tensor, tensor->previous);
      changed |= vary_together(b, tensor, tensor->next);
    }
  }
}

// ---- The new dimension ----

// Moves each index one level up, and reads what varies at the batch's, which takes level 0.
static const Expr *lift(Batcher *b, const Expr *root) {
  if (!root) return NULL;
  ExprList nodes = walk(b->ir->arena, root);
  FOR_EACH (it, nodes) {
    const Expr *node = *it, *made;
    if (map_get(&b->lifted, node)) continue;
    if (node->op == OP_INDEX) {
      made = ir_index(b->ir, node->as.number + 1, lift(b, index_low(node)),
                      lift(b, index_end(node)), node->name);
    } else {
      ExprList args = {0};
      if (node->op == OP_READ && b->varies[node->as.tensor->number])
        PUSH(b->ir->arena, args, b->index);
      for (int i = 0; i < node->count; i++) {
        const Expr *known = map_get(&b->lifted, node->args[i]);
        PUSH(b->ir->arena, args, known ? known : lift(b, node->args[i]));
      }
      made = ir_node(b->ir, node->op, node->type, node->as, args.count, args.items);
    }
    map_put(&b->lifted, node, made);
  }
  return map_get(&b->lifted, root);
}

static ExprList lifted_after(Batcher *b, const Expr *first, const Expr *const *rest, int count) {
  ExprList list = {0};
  PUSH(b->ir->arena, list, first);
  for (int i = 0; i < count; i++) {
    const Expr *lifted = lift(b, rest[i]);
    PUSH(b->ir->arena, list, lifted);
  }
  return list;
}

static void add_dimension(Batcher *b, Tensor *tensor) {
  if (tensor->rank == MAX_RANK) refuse_batch(b, tensor->span, "this has the highest rank already");
  // A slice cannot lie at another place for each of the batch, but an update can.
  if (tensor->is_slice)
    tensor->is_slice = !reads_what_varies(
        b, (ExprList){(const Expr **)tensor->subscripts, tensor->rank, tensor->rank});
  tensor->shape = lifted_after(b, b->size, tensor->shape, tensor->rank).items;
  if (tensor->value)
    tensor->indices = lifted_after(b, b->index, tensor->indices.items, tensor->indices.count);
  if (tensor->kind == TENSOR_UPDATED)
    tensor->subscripts = lifted_after(b, b->index, tensor->subscripts, tensor->rank).items;
  tensor->value = lift(b, tensor->value);
  tensor->condition = lift(b, tensor->condition);
  tensor->rank++;
}

static void declare_batch(Batcher *b) {
  Kernel *kernel = b->kernel;
  TakenNames names = {.taken.arena = b->ir->arena};
  FOR_EACH (size, kernel->sizes) take_name(&names, *size);
  FOR_EACH (variable, kernel->type_variables) take_name(&names, *variable);
  FOR_EACH (parameter, kernel->parameters) take_name(&names, parameter->name);
  const char *name = take_name(&names, "Batch");
  b->size = ir_name(ir_leaf(b->ir, OP_SIZE, TYPE_I64, kernel->sizes.count), name);
  b->index = ir_index(b->ir, 0, ir_integer(b->ir, 0), b->size, "batch");
  PUSH(b->ir->arena, kernel->sizes, name);
}

const char *batched_source(Ir *ir, Kernel *kernel, const bool *is_batched) {
  Batcher b = {ir, kernel, NEW_ARRAY(ir->arena, bool, kernel->tensors.count),
               .lifted.arena = ir->arena};
  FOR_EACH (tensor, kernel->tensors)
    if ((*tensor)->kind == TENSOR_INPUT)
      b.varies[(*tensor)->number] = is_batched[(*tensor)->parameter];
  find_what_varies(&b);
  declare_batch(&b);
  FOR_EACH (tensor, kernel->tensors) {
    for (const ForLoop *loop = (*tensor)->loop; loop; loop = loop->outer)
      if (reads_what_varies(&b, (ExprList){(const Expr *[]){loop->low, loop->end}, 2, 2}))
        refuse_batch(&b, (*tensor)->span, "the bounds of the loop around this would differ in it");
    if (b.varies[(*tensor)->number]) add_dimension(&b, (Tensor *)*tensor);
  }
  for (int p = 0; p < kernel->parameters.count; p++) {
    Parameter *parameter = &kernel->parameters.items[p];
    if (parameter->role == ROLE_SCALAR || !(is_batched[p] || parameter->result)) continue;
    parameter->shape = lifted_after(&b, b.size, parameter->shape, parameter->rank++).items;
    parameter->axes += parameter->axes >= 0;
  }
  Text text = {.arena = ir->arena};
  print_source(&text, ir, kernel, &(SourceStyle){.axes.arena = ir->arena});
  return text_string(&text);
}
