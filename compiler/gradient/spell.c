#include "compiler/gradient/spell.h"

#include "compiler/gradient/algebra.h"
#include "compiler/gradient/idiom.h"
#include "compiler/ir/pattern.h"
#include "grammar/ast.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { LOOSEST, CHOICE, COMPARISON = 4, PRODUCT = 10, PREFIX, POWER, ATOM };

// Sums of many terms are flat in source, and deep here.
enum { DEEPEST_SPELLED = 4 * MAX_NESTING };

static void spell(Speller *s, const Expr *expr, int tightness);

const char *spelled_type(const Speller *s, Type type) {
  return s->style->type_names[type] ? s->style->type_names[type] : type_info[type].name;
}

static void add(Speller *s, const char *text) { text_add(s->text, text); }

// ---- Types

static bool is_constant_type(Type type) {
  return type == TYPE_I64 || type == TYPE_F64 || type == TYPE_BOOL;
}

static bool is_unjudged(const Expr *expr, const void *constants) {
  return !map_get(constants, expr);
}

// Whether the checker takes its text for a constant, which has no type until it meets one.
static bool is_untyped(Speller *s, const Expr *root) {
  static const bool answers[] = {false, true};
  if (root->needs || !root->count) return root->op == OP_CONSTANT || root->op == OP_SIZE;
  ExprList nodes = walk_all(s->ir->arena, &root, 1, is_unjudged, &s->constants);
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    if (map_get(&s->constants, expr)) continue;
    OpForm form = op_info[expr->op].form;
    bool folds = form == FORM_SPECIAL
                     ? expr->op == OP_CONSTANT || expr->op == OP_SIZE || expr->op == OP_SELECT ||
                           (expr->op == OP_CAST && expr->as.target == TYPE_F64)
                     : form != FORM_REDUCTION;
    for (int i = 0; folds && i < expr->count; i++)
      folds = *(const bool *)map_get(&s->constants, expr->args[i]);
    map_put(&s->constants, expr, &answers[folds && is_constant_type(expr->type)]);
  }
  return *(const bool *)map_get(&s->constants, root);
}

// Whether the checker makes this cast when its operand meets a value of its type.
static bool is_implied(Speller *s, const Expr *expr) {
  if (expr->op != OP_CAST || expr->as.target != expr->type) return false;
  Type from = expr->args[0]->type, to = expr->type;
  if (is_untyped(s, expr->args[0]))
    return type_is_float(to) || (to == TYPE_I64 && from == TYPE_BOOL);
  return from < to && !(from == TYPE_I32 && to == TYPE_U32);
}

static bool has_own_type(Speller *s, const Expr *expr) {
  return expr->type == TYPE_BOOL || (!is_untyped(s, expr) && !is_implied(s, expr));
}

static bool has_default_type(const Speller *s, const Expr *expr) {
  return is_constant(expr) && (expr->type == s->default_float || expr->type == TYPE_I32);
}

static void spell_cast(Speller *s, Type type, const Expr *value) {
  text_printf(s->text, "%s(", spelled_type(s, type));
  spell(s, value, LOOSEST);
  add(s, ")");
}

static void spell_with_type(Speller *s, const Expr *expr, int tightness) {
  if (expr->type != TYPE_BOOL && is_untyped(s, expr))
    spell_cast(s, expr->type, expr);
  else
    spell(s, expr, tightness);
}

static void spell_without_type(Speller *s, const Expr *expr, int tightness) {
  spell(s, is_implied(s, expr) ? expr->args[0] : expr, tightness);
}

// Of operands that meet in one type, the one that must show it, or -1 if none need.
static int operand_to_type(Speller *s, const Expr *node, ExprList operands) {
  if (is_untyped(s, node)) return -1;
  bool are_default = true;
  FOR_EACH (operand, operands) {
    if (has_own_type(s, *operand)) return -1;
    are_default &= has_default_type(s, *operand);
  }
  for (int i = 0; i < operands.count; i++)
    if (!is_constant(operands.items[i])) return i;
  return are_default && node->op == OP_SELECT && !is_untyped(s, node->args[0]) ? -1 : 0;
}

static void spell_operand(Speller *s, const Expr *node, ExprList operands, int which,
                          int tightness) {
  if (operand_to_type(s, node, operands) == which)
    spell_with_type(s, operands.items[which], tightness);
  else
    spell_without_type(s, operands.items[which], tightness);
}

static ExprList operands_of(const Expr *node, int first) {
  return (ExprList){(const Expr **)node->args + first, node->count - first, node->count - first};
}

static void spell_operands(Speller *s, const Expr *node, ExprList operands) {
  for (int i = 0; i < operands.count; i++) {
    if (i) add(s, ", ");
    if (operand_to_type(s, node, operands) == i)
      spell_with_type(s, operands.items[i], LOOSEST);
    else
      spell_without_type(s, operands.items[i], LOOSEST);
  }
}

void spell_typed(Speller *s, const Expr *expr) {
  if (has_default_type(s, expr))
    spell(s, expr, LOOSEST);
  else
    spell_with_type(s, expr, LOOSEST);
}

void spell_widened(Speller *s, const Expr *expr) { spell_without_type(s, expr, LOOSEST); }

void spell_stored(Speller *s, const Expr *expr, Type type) {
  bool is_stores_own = expr->op == OP_CAST && expr->as.target == type && type != TYPE_BOOL &&
                       (type_is_float(type) || !type_is_float(expr->args[0]->type));
  spell(s, is_stores_own ? expr->args[0] : expr, LOOSEST);
}

static void spell_integer(Speller *s, const Expr *expr, int tightness) {
  bool widens =
      expr->op == OP_CAST && expr->as.target == TYPE_I64 && type_is_integer(expr->args[0]->type);
  spell(s, widens ? expr->args[0] : expr, tightness);
}

void spell_bound(Speller *s, const Expr *expr) { spell_integer(s, expr, COMPARISON + 1); }

// ---- Indices

const char **axis_names(SourceStyle *style, const char *tensor, int rank) {
  Table *table = &style->axes;
  uint32_t key = name_key(tensor) + (uint32_t)rank;
  if (!table_get(table, key))
    table_put(table, key, NEW_ARRAY(table->arena, const char *, MAX_RANK));
  return table_get(table, key);
}

static bool is_free(const Speller *s, const char *name) {
  if (!name || is_taken(&s->values, name)) return false;
  FOR_EACH (other, s->in_scope)
    if (!strcmp(*other, name)) return false;
  return true;
}

const char *free_index_name(const Speller *s, const char *wanted) {
  static const char LETTERS[] = "kngrstuvw";
  const char *name = wanted;
  for (int i = 0; !is_free(s, name); i++)
    name = LETTERS[i < COUNT_OF(LETTERS) ? i : COUNT_OF(LETTERS) - 1]
               ? arena_printf(s->ir->arena, "%c", LETTERS[i])
               : arena_printf(s->ir->arena, "k%d", i - COUNT_OF(LETTERS) + 2);
  return name;
}

static bool needs_level(const Expr *expr, const void *index) {
  return expr->needs & ((const Expr *)index)->uses;
}

// The reads that `index` subscripts alone.
static ExprList reads_along(Arena *arena, const Expr *index, ExprList uses) {
  ExprList nodes = walk_all(arena, uses.items, uses.count, needs_level, index), reads = {0};
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ &&
        list_holds(&(ExprList){(const Expr **)(*node)->args, (*node)->count, 0}, index))
      PUSH(arena, reads, *node);
  return reads;
}

void read_index_names(const Speller *s, Span span, const char **names, int count) {
  const char *text = s->kernel->source->text, *found[MAX_LEVELS];
  int given = 0, depth = 0;
  for (int at = span.start; at < span.end && given < count && (depth || !given); at++) {
    depth += (text[at] == '[' || text[at] == '(') - (text[at] == ']' || text[at] == ')');
    if (depth != 1 || (text[at] != '[' && text[at] != ',')) continue;
    int start = at + 1 + (int)strspn(text + at + 1, " "), end = start;
    while (isalnum((unsigned char)text[end]) || text[end] == '_') end++;
    bool stands_alone =
        end > start && !isdigit((unsigned char)text[start]) && strchr(",] ", text[end]);
    found[given++] =
        stands_alone ? arena_printf(s->ir->arena, "%.*s", end - start, text + start) : NULL;
  }
  for (int i = 0; i < given; i++) names[count - given + i] = found[i];
}

// Failing `wanted`, it takes the name of an axis that it runs along.
void name_index(Speller *s, const Expr *index, const char *wanted, ExprList uses) {
  ExprList reads = reads_along(s->ir->arena, index, uses);
  int highest_rank = is_free(s, wanted) ? MAX_RANK : 0;
  FOR_EACH (read, reads) {
    const char **names = axis_names(s->style, (*read)->as.tensor->name, (*read)->count);
    for (int d = 0; d < (*read)->count; d++) {
      if ((*read)->args[d] != index || (*read)->count <= highest_rank || !is_free(s, names[d]))
        continue;
      wanted = names[d];
      highest_rank = (*read)->count;
    }
  }
  const char *name = free_index_name(s, highest_rank ? wanted : index->name);
  s->index_names[index->as.number] = name;
  PUSH(s->ir->arena, s->in_scope, name);
}

static bool has_range_from_reads(Arena *arena, const Expr *index, ExprList uses) {
  ExprList reads = reads_along(arena, index, uses);
  FOR_EACH (read, reads)
    for (int d = 0; d < (*read)->count; d++)
      if ((*read)->args[d] == index && (*read)->as.tensor->shape[d] != index_end(index))
        return false;
  return reads.count && is_integer(index_low(index), 0);
}

void spell_binder(Speller *s, const Expr *index, ExprList uses) {
  const Expr *end = index_end(index);
  if (!is_integer(index_low(index), 0)) {
    spell_bound(s, index_low(index));
    add(s, " <= ");
  }
  add(s, s->index_names[index->as.number]);
  if (has_range_from_reads(s->ir->arena, index, uses)) return;
  bool includes_end = end->op == OP_ADD && end->needs && is_integer(end->args[1], 1);
  add(s, includes_end ? " <= " : " < ");
  spell_bound(s, includes_end ? end->args[0] : end);
}

void spell_read(Speller *s, const Tensor *tensor, const Expr *const *subscripts) {
  add(s, s->tensor_names[tensor->number]);
  const char **axes = axis_names(s->style, tensor->name, tensor->rank);
  for (int d = 0; d < tensor->rank; d++) {
    add(s, d ? ", " : "[");
    spell_integer(s, subscripts[d], LOOSEST);
    if (!axes[d] && subscripts[d]->op == OP_INDEX)
      axes[d] = s->index_names[subscripts[d]->as.number];
  }
  if (tensor->rank) add(s, "]");
}

static void spell_reduction(Speller *s, const Expr *reduction, const char *name) {
  ReductionNest nest = nest_of(s->ir->arena, reduction);
  const char *outer_names[MAX_LEVELS];
  memcpy(outer_names, s->index_names, sizeof outer_names);
  const char *written[MAX_LEVELS] = {0}, **wanted = written;
  read_index_names(s, reduction->span, written, nest.indices.count);
  text_printf(s->text, "%s[", name);
  for (const Expr *inner = reduction; inner != nest.term; inner = reduction_body(inner)) {
    ExprList uses = {(const Expr **)inner->args + 1, 1, 1};
    if (inner != reduction) add(s, ", ");
    name_index(s, reduction_index(inner), *wanted++, uses);
    spell_binder(s, reduction_index(inner), uses);
  }
  add(s, "](");
  spell_typed(s, nest.term);
  memcpy(s->index_names, outer_names, sizeof outer_names);
  if (is_ranked(reduction)) {
    add(s, ", ");
    spell_integer(s, rank_of(reduction), LOOSEST);
  }
  s->in_scope.count -= nest.indices.count;
  add(s, ")");
}

// ---- Operations

static void spell_constant(Speller *s, const Expr *expr) {
  Value value = expr->as.value;
  if (expr->type == TYPE_BOOL)
    add(s, value.integer ? "true" : "false");
  else if (!type_is_float(expr->type) && value.integer == INT64_MIN)
    add(s, "(-9223372036854775807 - 1)");
  else if (!type_is_float(expr->type))
    text_printf(s->text, "%lld", (long long)value.integer);
  else if (isfinite(value.real))
    text_add_real(s->text, value.real, expr->type == TYPE_F32);
  else
    add(s, isnan(value.real) ? "nan" : value.real < 0 ? "-inf" : "inf");
}

static void spell_call(Speller *s, const char *name, const Expr *node, ExprList operands) {
  text_printf(s->text, "%s(", name);
  spell_operands(s, node, operands);
  add(s, ")");
}

static void spell_special(Speller *s, const Expr *expr) {
  const Expr *const *args = expr->args;
  const char *name = op_info[expr->op].spelling;
  switch (expr->op) {
  case OP_CONSTANT: spell_constant(s, expr); return;
  case OP_SIZE: add(s, s->kernel->sizes.items[expr->as.number]); return;
  case OP_SCALAR:
    add(s, (s->style->scalars ? s->style->scalars : s->kernel->parameters.items)[expr->as.number]
               .name);
    return;
  case OP_INDEX: add(s, s->index_names[expr->as.number]); return;
  case OP_COUNTER: add(s, map_get(&s->counters, expr)); return;
  case OP_READ: spell_read(s, expr->as.tensor, args); return;
  case OP_CAST: spell_cast(s, expr->as.target, args[0]); return;
  case OP_BITS:
  case OP_FROM_BITS: {
    int format = expr->as.format;
    text_printf(s->text, "%s[%s]", name,
                format < TYPE_COUNT ? spelled_type(s, (Type)format) : format_info(format)->name);
    name = "";
  }
  default: break;
  }
  text_printf(s->text, "%s(", name);
  for (int i = 0; i < expr->count; i++) {
    if (i) add(s, ", ");
    if (expr->op == OP_RANDOM || expr->op == OP_NORMAL)
      spell_integer(s, args[i], LOOSEST);
    else
      spell_typed(s, args[i]);
  }
  add(s, ")");
}

// Gives false if the node is none of the forms that have a name or brackets of their own.
static bool spell_idiom(Speller *s, const Expr *expr) {
  const Expr *const *args = expr->args, *subscript;
  ExprList elements = elements_of_table(s->ir->arena, expr, &subscript);
  Activation activation = activation_of(s->ir, expr);
  if (elements.count) {
    add(s, "[");
    spell_operands(s, expr, elements);
    add(s, "][");
    spell_integer(s, subscript, LOOSEST);
    add(s, "]");
  } else if (is_pad(s->ir, expr)) {
    spell_call(s, "pad", expr, operands_of(expr, 1));
  } else if (is_mean(s->ir, expr)) {
    spell_reduction(s, args[0], "mean");
  } else if (is_clamp(expr)) {
    const Expr *three[] = {args[0]->args[0], args[0]->args[1], args[1]};
    spell_call(s, "clamp", expr, (ExprList){three, 3, 3});
  } else if (activation.kind) {
    spell_call(s, activation.name, expr, (ExprList){&activation.argument, 1, 1});
  } else {
    return false;
  }
  return true;
}

static bool is_rising(const Expr *expr) {
  return (expr->op == OP_LESS || expr->op == OP_LESS_EQUAL) && expr->args[0]->type == TYPE_I64;
}

// `a <= b && b < c` is written `a <= b < c`.
static bool continues_chain(Speller *s, const Expr *conjunction) {
  const Expr *left = conjunction->args[0], *right = conjunction->args[1];
  if (left->op == OP_AND) left = left->args[1];
  return is_rising(left) && is_rising(right) && left->args[1] == right->args[0] &&
         has_own_type(s, right->args[0]);
}

static int precedence(const Expr *expr) {
  static const int of_op[OP_COUNT] = {[OP_SELECT] = CHOICE,
                                      [OP_OR] = 2,
                                      [OP_AND] = 3,
                                      [OP_BIT_OR] = 5,
                                      [OP_BIT_XOR] = 6,
                                      [OP_BIT_AND] = 7,
                                      [OP_SHIFT_LEFT] = 8,
                                      [OP_SHIFT_RIGHT] = 8,
                                      [OP_ADD] = 9,
                                      [OP_SUBTRACT] = 9,
                                      [OP_MULTIPLY] = PRODUCT,
                                      [OP_DIVIDE] = PRODUCT,
                                      [OP_MODULO] = PRODUCT,
                                      [OP_FLOOR_DIVIDE] = PRODUCT,
                                      [OP_NEGATE] = PREFIX,
                                      [OP_NOT] = PREFIX,
                                      [OP_BIT_NOT] = PREFIX};
  if (op_info[expr->op].form == FORM_COMPARISON) return COMPARISON;
  if (is_square(expr)) return POWER;
  if (is_constant(expr))
    return (type_is_float(expr->type) ? signbit(expr->as.value.real) : expr->as.value.integer < 0)
               ? PREFIX
               : ATOM;
  return of_op[expr->op] ? of_op[expr->op] : ATOM;
}

// The same value as it reads best: `-a * b` for `-(a * b)`, and `2 * n` for `n * 2`.
static const Expr *respelled(Speller *s, const Expr *expr) {
  Ir *ir = s->ir;
  const Expr *first = expr->count ? expr->args[0] : NULL;
  if (expr->op == OP_PICK || (expr->op == OP_CAST && is_untyped(s, expr)))
    return respelled(s, first);
  if (expr->op == OP_MULTIPLY && expr->type == TYPE_I64 && is_constant(expr->args[1]))
    return ir_op(ir, OP_MULTIPLY, expr->args[1], first);
  if (expr->op == OP_NEGATE && type_is_float(expr->type) && precedence(first) == PRODUCT &&
      !is_mean(ir, first) && !activation_of(ir, first).kind && !is_implied(s, first->args[0]))
    return ir_op(ir, first->op, simple(ir, OP_NEGATE, first->args[0]), first->args[1]);
  return expr;
}

static void spell_operation(Speller *s, const Expr *expr, int level) {
  const char *name = op_info[expr->op].spelling;
  ExprList operands = operands_of(expr, expr->op == OP_SELECT);
  if (is_reduction(expr)) {
    bool is_logical = expr->type == TYPE_BOOL && !is_ranked(expr);
    spell_reduction(s, expr, !is_logical ? name : expr->op == OP_MAXIMUM ? "any" : "all");
  } else if (level == CHOICE) {
    spell(s, expr->args[0], CHOICE + 1);
    add(s, " ? ");
    spell_operand(s, expr, operands, 0, CHOICE + 1);
    add(s, " : ");
    spell_operand(s, expr, operands, 1, CHOICE);
  } else if (op_info[expr->op].form == FORM_SPECIAL) {
    spell_special(s, expr);
  } else if (level == ATOM) {
    spell_call(s, name, expr, operands);
  } else if (level == POWER) {
    spell_operand(s, expr, operands, 0, ATOM);
    add(s, " ** 2");
  } else if (level == PREFIX) {
    add(s, name);
    spell_operand(s, expr, operands, 0, POWER);
  } else if (expr->op == OP_AND && continues_chain(s, expr)) {
    spell(s, expr->args[0], level);
    text_printf(s->text, " %s ", op_info[expr->args[1]->op].spelling);
    spell_without_type(s, expr->args[1]->args[1], COMPARISON + 1);
  } else {
    spell_operand(s, expr, operands, 0, level + (level == COMPARISON));
    text_printf(s->text, " %s ", name);
    spell_operand(s, expr, operands, 1, level + 1);
  }
}

static _Noreturn void refuse_size(Speller *s, const char *what, int limit) {
  Arena *arena = s->ir->arena;
  const char *why = arena_printf(
      arena, "the source derived from this kernel %s than the limit of %d", what, limit);
  arena_abandon(arena, fail(TK_ERROR_PROGRAM, "%s",
                            source_error(arena, s->kernel->source, s->kernel->span, why)));
}

// In parentheses if it binds less tightly than `tightness`.
static void spell(Speller *s, const Expr *expr, int tightness) {
  if (s->text->length > MAX_SOURCE_BYTES) refuse_size(s, "has more bytes", MAX_SOURCE_BYTES);
  if (++s->depth > DEEPEST_SPELLED) refuse_size(s, "nests deeper", DEEPEST_SPELLED);
  expr = respelled(s, expr);
  if (!spell_idiom(s, expr)) {
    int level = precedence(expr);
    if (level < tightness) add(s, "(");
    spell_operation(s, expr, level);
    if (level < tightness) add(s, ")");
  }
  s->depth--;
}
