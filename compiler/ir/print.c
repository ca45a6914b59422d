#include "compiler/ir/print.h"

#include "compiler/ir/pattern.h"
#include "compiler/ir/roots.h"
#include "compiler/ir/walk.h"

#include <math.h>

// print_expr cuts what is deeper or longer than this; print_kernel names a part well before.
enum { DEEPEST_SHOWN = 64, LONGEST_SHOWN = 2000, DEEPEST_INLINE = 24 };

enum { LOOSEST, CHOICE, COMPARISON = 4, PREFIX = 11, ATOM };

typedef struct {
  Text *text;
  const Kernel *kernel;
  const ExprMap *labels; // of parts that are printed on lines of their own, or null
  size_t longest;
} IrPrinter;

static int precedence(const Expr *expr) {
  static const int of_op[OP_COUNT] = {[OP_SELECT] = CHOICE, [OP_OR] = 2,
                                      [OP_AND] = 3,         [OP_BIT_OR] = 5,
                                      [OP_BIT_XOR] = 6,     [OP_BIT_AND] = 7,
                                      [OP_SHIFT_LEFT] = 8,  [OP_SHIFT_RIGHT] = 8,
                                      [OP_ADD] = 9,         [OP_SUBTRACT] = 9,
                                      [OP_MULTIPLY] = 10,   [OP_DIVIDE] = 10,
                                      [OP_MODULO] = 10,     [OP_FLOOR_DIVIDE] = 10,
                                      [OP_NEGATE] = PREFIX, [OP_NOT] = PREFIX,
                                      [OP_BIT_NOT] = PREFIX};
  if (op_info[expr->op].form == FORM_COMPARISON) return COMPARISON;
  return of_op[expr->op] ? of_op[expr->op] : ATOM;
}

static void print_within(IrPrinter *printer, const Expr *expr, int tightness, int depth);

static void print_constant(Text *text, const Expr *expr) {
  Value value = expr->as.value;
  if (expr->type == TYPE_BOOL)
    text_add(text, value.integer ? "true" : "false");
  else if (!type_is_float(expr->type))
    text_printf(text, "%lld", (long long)value.integer);
  else if (isfinite(value.real))
    text_add_real(text, value.real, expr->type == TYPE_F32);
  else if (isnan(value.real))
    text_add(text, "nan");
  else
    text_add(text, value.real < 0 ? "-inf" : "inf");
}

// Equal indices are one node with one name, so two in a scope may share it; levels tell them apart.
static void print_index(IrPrinter *printer, const Expr *index) {
  text_add(printer->text, index->name ? index->name : "i");
  if (printer->labels || !index->name) text_printf(printer->text, ".%d", index->as.number);
}

static void print_binder(IrPrinter *printer, const Expr *index, int depth) {
  if (!is_integer(index_low(index), 0)) {
    print_within(printer, index_low(index), COMPARISON + 1, depth);
    text_add(printer->text, " <= ");
  }
  print_index(printer, index);
  text_add(printer->text, " < ");
  print_within(printer, index_end(index), COMPARISON + 1, depth);
}

static void print_list(IrPrinter *printer, const char *brackets, const Expr *const *items,
                       int count, int depth) {
  text_append(printer->text, brackets, 1);
  for (int i = 0; i < count; i++) {
    if (i) text_add(printer->text, ", ");
    print_within(printer, items[i], LOOSEST, depth);
  }
  text_add(printer->text, brackets + 1);
}

// A tensor that a statement made has its number, since a name may have several versions.
static void print_tensor_name(IrPrinter *printer, const Tensor *tensor) {
  text_add(printer->text, tensor->name);
  if (printer->labels && tensor->kind != TENSOR_INPUT)
    text_printf(printer->text, "@%d", tensor->number);
}

static void print_atom(IrPrinter *printer, const Expr *expr, int depth) {
  Text *text = printer->text;
  const Kernel *kernel = printer->kernel;
  switch (expr->op) {
  case OP_CONSTANT: print_constant(text, expr); return;
  case OP_SIZE: text_add(text, kernel->sizes.items[expr->as.number]); return;
  case OP_SCALAR: text_add(text, kernel->parameters.items[expr->as.number].name); return;
  case OP_GIVEN: text_add(text, expr->as.given->name); return;
  case OP_COUNTER: text_add(text, expr->as.loop->name); return;
  case OP_INDEX: print_index(printer, expr); return;
  case OP_STRIDE:
    text_printf(text, "stride(%s, %d)", kernel->parameters.items[expr->as.stride.parameter].name,
                expr->as.stride.dimension);
    return;
  case OP_READ: print_tensor_name(printer, expr->as.tensor); break;
  case OP_LOCAL: text_add(text, expr->as.local->name); break;
  case OP_CAST: text_add(text, type_info[expr->as.target].name); break;
  case OP_BITS:
  case OP_FROM_BITS:
    text_printf(text, "%s[%s]", op_info[expr->op].spelling, format_info(expr->as.format)->name);
    break;
  case OP_LOOKUP:
    print_list(printer, "[]", expr->as.constants->args, expr->as.constants->count, depth);
    print_list(printer, "[]", expr->args, 1, depth);
    return;
  case OP_CALL: text_add(text, expr->as.function); break;
  default: text_add(text, op_info[expr->op].spelling);
  }
  if (is_reduction(expr)) {
    text_add(text, "[");
    print_binder(printer, reduction_index(expr), depth);
    text_add(text, "]");
    print_list(printer, "()", expr->args + 1, expr->count - 1, depth);
  } else if (expr->op != OP_READ && expr->op != OP_LOCAL) {
    print_list(printer, "()", expr->args, expr->count, depth);
  } else if (expr->count) {
    print_list(printer, "[]", expr->args, expr->count, depth);
  }
}

static void print_node(IrPrinter *printer, const Expr *expr, int depth) {
  int level = precedence(expr);
  if (level == ATOM) {
    print_atom(printer, expr, depth);
  } else if (level == PREFIX) {
    text_add(printer->text, op_info[expr->op].spelling);
    print_within(printer, expr->args[0], ATOM, depth);
  } else if (level == CHOICE) {
    print_within(printer, expr->args[0], CHOICE + 1, depth);
    text_add(printer->text, " ? ");
    print_within(printer, expr->args[1], CHOICE + 1, depth);
    text_add(printer->text, " : ");
    print_within(printer, expr->args[2], CHOICE, depth);
  } else {
    print_within(printer, expr->args[0], level + (level == COMPARISON), depth);
    text_printf(printer->text, " %s ", op_info[expr->op].spelling);
    print_within(printer, expr->args[1], level + 1, depth);
  }
}

// In parentheses if it binds less tightly than `tightness`.
static void print_within(IrPrinter *printer, const Expr *expr, int tightness, int depth) {
  const char *label = printer->labels ? map_get(printer->labels, expr) : NULL;
  if (label || depth > DEEPEST_SHOWN || printer->text->length > printer->longest) {
    text_add(printer->text, label ? label : "...");
    return;
  }
  bool loose = precedence(expr) < tightness;
  if (loose) text_add(printer->text, "(");
  print_node(printer, expr, depth + 1);
  if (loose) text_add(printer->text, ")");
}

void print_expr(Text *text, const Kernel *kernel, const Expr *expr) {
  IrPrinter printer = {text, kernel, NULL, text->length + LONGEST_SHOWN};
  print_within(&printer, expr, LOOSEST, 0);
}

// Where a part is used, and how much text it would be in place.
typedef struct {
  int users, height, nodes;
} PartUsage;

enum { LARGEST_REPEATED = 6 };

// The operands that are printed with a node.
static int shown_operands(const Expr *expr, const Expr *spare[4], const Expr *const **operands) {
  *operands = expr->args;
  if (!is_reduction(expr)) return expr->op == OP_INDEX ? 0 : expr->count;
  spare[0] = index_low(reduction_index(expr));
  spare[1] = index_end(reduction_index(expr));
  for (int i = 1; i < expr->count; i++) spare[i + 1] = expr->args[i];
  *operands = spare;
  return expr->count + 1;
}

static ExprMap count_users(Arena *arena, ExprList roots, ExprList order) {
  ExprMap usages = {.arena = arena};
  FOR_EACH (node, order) {
    const Expr *spare[4], *const *operands;
    for (int i = shown_operands(*node, spare, &operands); i-- > 0;)
      ((PartUsage *)map_get(&usages, operands[i]))->users++;
    map_put(&usages, *node, NEW(arena, PartUsage));
  }
  FOR_EACH (root, roots) ((PartUsage *)map_get(&usages, *root))->users++;
  return usages;
}

// Labels the parts that are shared and not small, or deep, and gives them in order.
static ExprList label_parts(Arena *arena, ExprList roots, ExprMap *labels) {
  ExprList order = walk_all(arena, roots.items, roots.count, NULL, NULL), parts = {0};
  ExprMap usages = count_users(arena, roots, order);
  FOR_EACH (node, order) {
    PartUsage *usage = (PartUsage *)map_get(&usages, *node);
    const Expr *spare[4], *const *operands;
    usage->height = usage->nodes = 1;
    for (int i = shown_operands(*node, spare, &operands); i-- > 0;) {
      const PartUsage *operand = map_get(&usages, operands[i]);
      if (operand->height >= usage->height) usage->height = operand->height + 1;
      usage->nodes += operand->nodes;
    }
    if (usage->height < DEEPEST_INLINE && (usage->users < 2 || usage->nodes <= LARGEST_REPEATED))
      continue;
    usage->height = usage->nodes = 1;
    map_put(labels, *node, arena_printf(arena, "$%d", labels->count + 1));
    PUSH(arena, parts, *node);
  }
  return parts;
}

static void print_binders(IrPrinter *printer, ExprList indices) {
  for (int i = 0; i < indices.count; i++) {
    if (i) text_add(printer->text, ", ");
    print_binder(printer, indices.items[i], 0);
  }
}

static void print_update(IrPrinter *printer, const Tensor *tensor) {
  static const char *const spellings[] = {
      [UPDATE_ASSIGN] = "=", [UPDATE_ADD] = "+=", [UPDATE_MAX] = "max=", [UPDATE_MIN] = "min="};
  text_add(printer->text, " = ");
  print_tensor_name(printer, tensor->previous);
  text_add(printer->text, " with ");
  print_list(printer, "[]", tensor->subscripts, tensor->rank, 0);
  text_printf(printer->text, " %s ", spellings[tensor->update]);
  print_within(printer, tensor->value, LOOSEST, 0);
  text_add(printer->text, " for ");
  print_binders(printer, tensor->indices);
  if (is_integer(tensor->condition, 1)) return;
  text_add(printer->text, " if ");
  print_within(printer, tensor->condition, LOOSEST, 0);
}

static void print_carrying(IrPrinter *printer, const Tensor *tensor) {
  text_add(printer->text, tensor->kind == TENSOR_FINAL ? " = final " : " = ");
  if (tensor->previous) print_tensor_name(printer, tensor->previous);
  if (tensor->kind == TENSOR_FINAL) return;
  text_add(printer->text, tensor->previous ? ", then " : "nothing, then ");
  print_tensor_name(printer, tensor->next);
}

static void print_tensor(IrPrinter *printer, const Tensor *tensor) {
  Text *text = printer->text;
  if (tensor->kind == TENSOR_LET) text_add(text, "let ");
  print_tensor_name(printer, tensor);
  text_printf(text, ": %s", type_info[tensor->type].name);
  if (tensor->kind == TENSOR_UPDATED) {
    print_update(printer, tensor);
  } else if (!tensor->value) {
    print_carrying(printer, tensor);
  } else {
    text_add(text, "[");
    print_binders(printer, tensor->indices);
    text_add(text, "] = ");
    print_within(printer, tensor->value, LOOSEST, 0);
  }
  text_add(text, "\n");
}

static void print_block(IrPrinter *printer, const ForLoop *around) {
  Text *text = printer->text;
  int indent = around ? 2 * around->depth + 4 : 2;
  int after = around ? around->after : printer->kernel->tensors.count;
  for (int i = around ? around->first : 0; i < after; i++) {
    const Tensor *tensor = printer->kernel->tensors.items[i];
    if (tensor->kind == TENSOR_INPUT) continue;
    text_printf(text, "%*s", indent, "");
    const ForLoop *loop = loop_inside(tensor, around);
    if (!loop) {
      print_tensor(printer, tensor);
      continue;
    }
    text_add(text, "for ");
    print_within(printer, loop->downward ? loop->end : loop->low, COMPARISON + 1, 0);
    text_printf(text, loop->downward ? " > %s >= " : " <= %s < ", loop->name);
    print_within(printer, loop->downward ? loop->low : loop->end, COMPARISON + 1, 0);
    text_add(text, " {\n");
    print_block(printer, loop);
    text_printf(text, "%*s}\n", indent, "");
    i = loop->after - 1;
  }
}

static void print_signature(Text *text, const Kernel *kernel) {
  IrPrinter printer = {text, kernel, NULL, 0};
  text_printf(text, "kernel %s(", kernel->name);
  for (int i = 0; i < kernel->parameters.count; i++) {
    const Parameter *parameter = &kernel->parameters.items[i];
    if (parameter->role == ROLE_OUTPUT && (i == 0 || parameter[-1].role != ROLE_OUTPUT))
      text_add(text, ") -> (");
    else if (i)
      text_add(text, ", ");
    text_printf(text, "%s%s: %s", parameter->role == ROLE_INOUT ? "inout " : "", parameter->name,
                type_info[parameter->type].name);
    printer.longest = text->length + LONGEST_SHOWN;
    if (parameter->role != ROLE_SCALAR)
      print_list(&printer, "[]", parameter->shape, parameter->rank, 0);
  }
  text_add(text, ")");
}

Listing listing_start(Text *text, const Kernel *kernel, ExprList roots) {
  Listing listing = {text, kernel, .labels.arena = text->arena};
  listing.parts = label_parts(text->arena, roots, &listing.labels);
  return listing;
}

static IrPrinter printer_of(Listing *listing) {
  return (IrPrinter){listing->text, listing->kernel, &listing->labels, SIZE_MAX};
}

void listing_add(Listing *listing, const Expr *expr) {
  IrPrinter printer = printer_of(listing);
  print_within(&printer, expr, LOOSEST, 0);
}

void listing_add_binders(Listing *listing, ExprList indices) {
  IrPrinter printer = printer_of(listing);
  print_binders(&printer, indices);
}

void listing_add_element(Listing *listing, const Tensor *tensor, const Expr *const *subscripts) {
  IrPrinter printer = printer_of(listing);
  print_tensor_name(&printer, tensor);
  print_list(&printer, "[]", subscripts, tensor->rank, 0);
}

void listing_add_parts(Listing *listing, const char *lead) {
  IrPrinter printer = printer_of(listing);
  FOR_EACH (part, listing->parts) {
    text_printf(listing->text, "%s%s = ", lead, (const char *)map_get(&listing->labels, *part));
    print_node(&printer, *part, 0);
    text_add(listing->text, "\n");
  }
}

void print_kernel(Text *text, const Kernel *kernel) {
  ExprList roots = {0};
  FOR_EACH (tensor, kernel->tensors) {
    ExprList own = statement_roots(text->arena, *tensor);
    FOR_EACH (root, own) PUSH(text->arena, roots, *root);
  }
  Listing listing = listing_start(text, kernel, roots);
  IrPrinter printer = printer_of(&listing);
  print_signature(text, kernel);
  text_add(text, " {\n");
  print_block(&printer, NULL);
  text_add(text, listing.parts.count ? "} where\n" : "}\n");
  listing_add_parts(&listing, "  ");
}
