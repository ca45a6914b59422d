#include "compiler/cuda/signature.h"

#include "compiler/codegen/emit.h"
#include "compiler/cuda/divisors.h"
#include "runtime/base/text.h"

#include <stdlib.h>

typedef struct {
  Compilation *c;
  const Function *function;
  Names *names;
  Signature signature;
  ExprList roots;
  ExprMap constants; // the value of each local that never changes
} SignatureSearch;

const char *argument_name(const Signature *signature, const Buffer *buffer, const Expr *value) {
  FOR_EACH (argument, *signature)
    if (argument->buffer == buffer && argument->value == value && !argument->view)
      return argument->name;
  return NULL;
}

// Groups come in this order, and within one, the members by their numbers.
enum { DECLARED, SCRATCH, VIEWS, SIZES, STRIDES, GIVEN, FAULT, GROUP = 1 << 24 };

static void add(SignatureSearch *search, Argument argument) {
  if (argument.view || !argument_name(&search->signature, argument.buffer, argument.value))
    PUSH(search->c->arena, search->signature, argument);
}

static Argument buffer_argument(const SignatureSearch *search, const Buffer *buffer) {
  Argument argument = {ARGUMENT_TENSOR, buffer->parameter, buffer->name, .buffer = buffer};
  if (buffer->parameter < 0) {
    argument.kind = ARGUMENT_SCRATCH;
    argument.order = SCRATCH * GROUP + buffer->first->number;
  }
  argument.written = holds_buffer(search->function->written, buffer);
  argument.contended = holds_buffer(search->function->contended, buffer);
  return argument;
}

static void add_leaf(SignatureSearch *search, const Expr *expr) {
  const Kernel *kernel = search->c->kernel;
  int number = expr->as.number;
  if (expr->op == OP_LOAD || expr->op == OP_ADDRESS) {
    add(search, buffer_argument(search, expr->as.tensor->buffer));
  } else if (expr->op == OP_SCALAR) {
    add(search,
        (Argument){ARGUMENT_SCALAR, number, kernel->parameters.items[number].name, .value = expr});
  } else if (expr->op == OP_SIZE) {
    add(search, (Argument){ARGUMENT_INTEGER, SIZES * GROUP + number, kernel->sizes.items[number],
                           .value = expr});
  } else if (expr->op == OP_GIVEN) {
    int place = expr->as.given->formula ? MAX_LOOP_DEPTH : expr->as.given->depth;
    add(search,
        (Argument){ARGUMENT_INTEGER, GIVEN * GROUP + place, expr->as.given->name, .value = expr});
  } else if (expr->op == OP_STRIDE) {
    int parameter = expr->as.stride.parameter, dimension = expr->as.stride.dimension;
    const char *name = arena_printf(search->c->arena, "%s_stride%d",
                                    kernel->parameters.items[parameter].name, dimension);
    add(search, (Argument){ARGUMENT_INTEGER, STRIDES * GROUP + parameter * MAX_RANK + dimension,
                           name, .value = expr});
  }
}

static void search_body(SignatureSearch *search, Body body) {
  FOR_EACH (item, body) {
    const Statement *statement = *item;
    PUSH(search->c->arena, search->roots, statement->target);
    PUSH(search->c->arena, search->roots, statement->value);
    PUSH(search->c->arena, search->roots, statement->end);
    if (statement->local && !statement->local->invented)
      names_expect(search->names, statement->local->name);
    if (statement->kind == STATEMENT_DECLARE && statement->constant && statement->value &&
        statement->value->type == TYPE_I64)
      map_put(&search->constants,
              local_element(search->c->ir, statement->local, TYPE_I64, (ExprList){0}),
              statement->value);
    if (statement->kind == STATEMENT_REPORT)
      add(search, (Argument){ARGUMENT_FAULT, FAULT * GROUP, .name = "bounds_error"});
    search_body(search, statement->body);
  }
}

static int by_order(const void *a, const void *b) {
  return ((const Argument *)a)->order - ((const Argument *)b)->order;
}

static bool is_the_users(const Argument *argument) {
  return argument->order / GROUP == DECLARED || argument->order / GROUP == SIZES;
}

Signature find_signature(Compilation *c, const Function *function, Names *names) {
  SignatureSearch search = {c, function, .names = names, .constants.arena = c->arena};
  search_body(&search, function->body);
  ExprList nodes = walk_all(c->arena, search.roots.items, search.roots.count, NULL, NULL);
  search.signature.inverses = invert_divisors(c->ir, c->kernel, nodes, &search.constants);
  FOR_EACH (node, nodes) {
    add_leaf(&search, *node);
    const Expr *inverse = map_get(&search.signature.inverses, *node);
    if (inverse) add_leaf(&search, inverse);
  }
  FOR_EACH (view, function->views) {
    Argument argument = buffer_argument(&search, view->tensor->buffer);
    argument.order = VIEWS * GROUP + (int)(view - function->views.items);
    argument.name = view->local->name;
    argument.view = view;
    add(&search, argument);
  }
  Signature signature = search.signature;
  if (signature.count) qsort(signature.items, (size_t)signature.count, sizeof(Argument), by_order);
  FOR_EACH (argument, signature)
    if (is_the_users(argument)) names_expect(names, argument->name);
  FOR_EACH (argument, signature) {
    argument->name = (is_the_users(argument) ? names_take : names_invent)(names, argument->name);
    if (argument->view) argument->view->local->name = argument->name;
  }
  return signature;
}
