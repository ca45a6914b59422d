// Walks an expression with a stack of its own: with functions expanded, one may be 65,536 deep.
// Only a function call or a reduction recurses.
#include "compiler/check/checker.h"

#include "compiler/ir/pattern.h"

#include <math.h>

#define OPERATOR_OP(id, ...) OP_##id,
static const Op operator_ops[] = {OPERATORS(OPERATOR_OP)};

static const char *rank_hint(Checker *checker, const NameBinding *binding, int given) {
  if (binding->kind != BINDING_TENSOR) return NULL;
  const Tensor *tensor = binding->tensor;
  Text shape = {.arena = checker->arena};
  for (int i = 0; i < tensor->rank; i++)
    text_printf(&shape, "%s%s", i ? ", " : "", size_text(checker, tensor->shape[i]));
  return FORMAT(checker, "its shape is [%s]%s", text_string(&shape),
                given < tensor->rank ? "; nothing is sliced or broadcast, so give each a subscript"
                                     : "");
}

// `read` may be a name alone. The binding is that of a value, size, index or tensor.
bool check_rank(Checker *checker, const Node *read, const NameBinding *binding) {
  int rank = binding->kind == BINDING_TENSOR ? binding->tensor->rank : 0;
  int given = node_count(node_children(read));
  if (given == rank) return true;
  report_at(checker, read->span,
            FORMAT(checker, "'%s' takes %s, but has %d here", name_of(checker, read),
                   count_phrase(checker, rank, "subscript"), given),
            rank_hint(checker, binding, given));
  return false;
}

static CheckedOperand check_size_name(Checker *checker, const Node *node) {
  const NameBinding *binding = find_binding(checker, node->name);
  if (node->kind == NODE_NAME && !binding) binding = declare_size(checker, node);
  if (node->kind == NODE_NAME && binding->kind == BINDING_SIZE) return binding->operand;
  if (binding && binding->kind == BINDING_FAULTY) return FAULTY;
  return report_at(
      checker, node->span,
      FORMAT(checker, "a shape holds only sizes, and '%s' is not one", name_of(checker, node)),
      "a size is declared by its use in a shape, or after the kernel's name: 'kernel f[N](...)'");
}

// The binding that a name or read stands for; null if it is at fault.
static NameBinding *readable_binding(Checker *checker, const Node *node) {
  NameBinding *binding = use_binding(checker, node);
  const char *name = name_of(checker, node);
  if (binding->kind == BINDING_FAULTY || binding->kind == BINDING_MISSING) return NULL;
  if (binding->kind == BINDING_TYPE) {
    report_at(checker, node->span, FORMAT(checker, "'%s' is a type, not a value", name),
              FORMAT(checker, "a cast is written %s(...)", name));
    return NULL;
  }
  if (binding->undefined) {
    report_undefined(checker, node, binding);
    return NULL;
  }
  return check_rank(checker, node, binding) ? binding : NULL;
}

static void warn_of_own_target(Checker *checker, const Node *read) {
  diagnostics_add(
      checker->diagnostics,
      (Diagnostic){
          .severity = SEVERITY_WARNING,
          .span = read->span,
          .message =
              FORMAT(checker, "this update reads its own target '%s'", name_of(checker, read)),
          .hint = "every read sees the values from before the statement; a recurrence is a loop, "
                  "as in 'for 1 <= t < T { h[t] = a[t] * h[t - 1] + x[t] }'",
      });
}

// An element that only its own update reads, like one in a loop, is not mistaken for a recurrence.
static bool seems_a_recurrence(const Checker *checker, const Tensor *tensor,
                               const Expr *const *places) {
  if (tensor != checker->updating || checker->loop) return false;
  for (int d = 0; d < tensor->rank; d++)
    if (!checker->updated_places || places[d] != checker->updated_places[d]) return true;
  return false;
}

static CheckedOperand read_binding(Checker *checker, const Node *node, NameBinding *binding,
                                   const CheckedOperand *subscripts) {
  if (binding->kind != BINDING_TENSOR) return binding->operand;
  const Tensor *tensor = binding->tensor;
  const Expr *places[MAX_RANK];
  bool sound = true;
  for (int i = 0; i < tensor->rank; i++) {
    places[i] = require_integer(checker, subscripts[i], "a subscript");
    sound = sound && places[i];
  }
  if (!sound) return FAULTY;
  if (seems_a_recurrence(checker, tensor, places)) {
    warn_of_own_target(checker, node);
    checker->updating = NULL;
  }
  return typed(read_element(checker, binding, places, node->span));
}

static bool names_a_size(const Checker *checker, const Node *node) {
  return checker->in_shape && !checker->calls.count &&
         (node->kind == NODE_NAME || node->kind == NODE_READ || node->kind == NODE_REDUCTION);
}

static bool is_equality(const Node *operand) {
  return operand->joiner == OPERATOR_EQUAL || operand->joiner == OPERATOR_NOT_EQUAL;
}

static bool check_comparison_chain(Checker *checker, const Node *chain) {
  for (const Node *operand = chain->first->next; operand->next; operand = operand->next)
    if (is_equality(operand) != is_equality(operand->next)) {
      report_at(checker, chain->span,
                "a chain may not mix '==' or '!=' with '<', '<=', '>' or '>='",
                "to compare the results of comparisons, put them in parentheses");
      return false;
    }
  return true;
}

// Either finds the node's result, or gives false when its children must be checked first.
static bool check_at_once(Checker *checker, Frame *frame, CheckedOperand *result) {
  const Node *node = frame->node;
  *result = FAULTY;
  if (names_a_size(checker, node)) {
    *result = check_size_name(checker, node);
    return true;
  }
  if (means_pi(checker, node)) {
    *result = real_literal(M_PI);
    return true;
  }
  switch ((NodeKind)node->kind) {
  case NODE_INTEGER: *result = integer_literal(node->integer); return true;
  case NODE_REAL: *result = real_literal(node->real); return true;
  case NODE_BOOL:
    *result = (CheckedOperand){OPERAND_LITERAL, TYPE_BOOL, .value.integer = node->integer};
    return true;
  case NODE_NAME:
  case NODE_READ: {
    NameBinding *binding = readable_binding(checker, node);
    if (binding && node_children(node)) return false;
    if (binding) *result = read_binding(checker, node, binding, result);
    return true;
  }
  case NODE_CALL:
    frame->callee = find_callee(checker, node);
    if (frame->callee.kind && node->first) return false;
    if (frame->callee.kind) *result = check_call(checker, node, frame->callee, result);
    return true;
  case NODE_REDUCTION:
    if (is_pattern_name(name_of(checker, node)))
      return (frame->callee.number = find_format(checker, node)) == FORMAT_COUNT;
    *result = check_reduction(checker, node);
    return true;
  case NODE_RANKED: *result = check_ranked(checker, node); return true;
  case NODE_TABLE:
    report_at(checker, node->span, "this table has no subscript",
              "pick an element, as in [a, b, c][k], or name the table with 'let'; only then may it "
              "have rows");
    return true;
  case NODE_NAMED:
    report_at(checker, node->span, "only a kernel takes an argument by name",
              "write '==' to compare");
    return true;
  case NODE_COMPARISON: return !check_comparison_chain(checker, node);
  default: return false;
  }
}

// A chain keeps its result so far. A comparison keeps that and its last operand.
static void extend(Checker *checker, const Frame *frame, const Node *child) {
  const Node *chain = frame->node;
  if ((chain->kind != NODE_CHAIN && chain->kind != NODE_COMPARISON) || child == chain->first)
    return;
  CheckedOperand *first = &checker->operands.items[frame->base];
  CheckedOperand *last = &checker->operands.items[checker->operands.count - 1];
  Span span = {chain->span.start, child->span.end};
  CheckedOperand result = operate_on(checker, operator_ops[child->joiner], last[-1], *last, span);
  if (last - first == 2) result = operate_on(checker, OP_AND, *first, result, span);
  first[0] = result;
  first[1] = *last;
  checker->operands.count = frame->base + (chain->kind == NODE_COMPARISON ? 2 : 1);
}

static CheckedOperand finish(Checker *checker, const Frame *frame) {
  const Node *node = frame->node;
  const CheckedOperand *operands = &checker->operands.items[frame->base];
  switch (node->kind) {
  case NODE_READ: return read_binding(checker, node, find_binding(checker, node->name), operands);
  case NODE_CALL: return check_call(checker, node, frame->callee, operands);
  case NODE_REDUCTION: return check_pattern(checker, node, frame->callee.number, operands[0]);
  case NODE_PICK: return check_pick(checker, node, operands);
  case NODE_UNARY: return operate(checker, operator_ops[node->op], operands, node->span);
  case NODE_CHOICE: return choose_side(checker, operands[0], operands[1], operands[2], node->span);
  case NODE_POWER: {
    const Node *exponent = node->first->next;
    if (exponent->kind != NODE_INTEGER || exponent->integer < 0)
      return operate(checker, OP_POW, operands, node->span);
    return raise_to(checker, operands[0], exponent->integer, node->span);
  }
  default: return operands[0];
  }
}

CheckedOperand check_expression(Checker *checker, const Node *root) {
  int outer_frames = checker->frames.count;
  for (const Node *node = root;; node = node->next) {
    CheckedOperand result;
    for (;; node = node->first) {
      Frame frame = {.node = node, .base = checker->operands.count};
      count_steps(checker, 1, node->span);
      if (check_at_once(checker, &frame, &result)) break;
      PUSH(checker->arena, checker->frames, frame);
    }
    for (;;) {
      result.span = node->span;
      if (checker->frames.count == outer_frames) return result;
      Frame frame = checker->frames.items[checker->frames.count - 1];
      PUSH(checker->arena, checker->operands, result);
      extend(checker, &frame, node);
      if (node->next && frame.node->kind != NODE_REDUCTION) break; // a format is no operand
      result = finish(checker, &frame);
      checker->frames.count--;
      checker->operands.count = frame.base;
      node = frame.node;
    }
  }
}
