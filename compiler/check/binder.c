// The binders of lets, updates and reductions, and the range of each.
#include "compiler/check/checker.h"

bool bind_index(Checker *checker, const Node *name, const Expr *low, const Expr *end) {
  if (checker->levels + (checker->loop ? checker->loop->depth + 1 : 0) >= MAX_LEVELS)
    report_limit(checker, name->span, "more indices are alive here", MAX_LEVELS);
  bool sound = low && end;
  if (!sound) low = end = ir_integer(checker->ir, 0);
  const Expr *index = ir_index(checker->ir, checker->levels, low, end, name_of(checker, name));
  checker->index_names[checker->levels] = name_of(checker, name);
  checker->indices[checker->levels++] = index;
  NameBinding *binding = declare_name(checker, name, BINDING_INDEX);
  binding->operand = typed(index);
  return sound && binding->kind == BINDING_INDEX;
}

// The search for the extent of an index that has no bound.
typedef struct {
  const Node *name;
  const Expr *extent;
  const Node *giver; // the read that gave it
  Span given_at;
  bool faulty, of_loop;
} Inference;

static void report_conflict(Checker *checker, const Inference *inference, const Node *read,
                            const Node *subscript, const Expr *extent) {
  const char *name = name_of(checker, inference->name);
  const char *first = size_text(checker, inference->extent);
  report_error(
      checker,
      (Diagnostic){
          .span = subscript->span,
          .message = FORMAT(checker, "index '%s' spans %s in '%s', but %s in '%s'", name,
                            size_text(checker, extent), name_of(checker, read), first,
                            name_of(checker, inference->giver)),
          .note_span = inference->given_at,
          .note = FORMAT(checker, "it spans %s here", first),
          .hint = FORMAT(checker, "give both dimensions one size, or bound the index: '%s < %s'",
                         name, first),
      });
}

static void learn_from(Checker *checker, Inference *inference, const Node *read) {
  const NameBinding *binding = find_binding(checker, read->name);
  if (!binding && inference->of_loop) return; // a let of the body
  // The read itself reports what is wrong with it. One with too few subscripts may be an argument.
  int lacking = binding && binding->kind == BINDING_TENSOR
                    ? binding->tensor->rank - node_count(read->first)
                    : -1;
  inference->faulty = lacking < 0 || (lacking && !inference->of_loop);
  if (inference->faulty) return;
  const Expr *const *extent = binding->tensor->shape;
  for (const Node *subscript = read->first; subscript; subscript = subscript->next, extent++) {
    if (subscript->kind != NODE_NAME || subscript->name != inference->name->name) continue;
    if (!inference->extent) {
      *inference =
          (Inference){inference->name, *extent, read, subscript->span, false, inference->of_loop};
    } else if (!sizes_equal(&checker->polynomials, inference->extent, *extent)) {
      report_conflict(checker, inference, read, subscript, *extent);
      inference->faulty = true;
      return;
    }
  }
}

static int first_read_after(const Name *name, int offset) {
  int low = 0, end = name->subscripted.count;
  while (low < end) {
    int middle = (low + end) / 2;
    if (name->subscripted.items[middle]->span.end <= offset)
      low = middle + 1;
    else
      end = middle;
  }
  return low;
}

static const Expr *infer_extent(Checker *checker, const Node *binder, Span scope, bool of_loop) {
  const Name *name = &checker->file->names.items[binder->name];
  const NameBinding *taken = find_binding(checker, binder->name);
  Inference inference = {
      .name = binder, .faulty = taken && taken->kind != BINDING_MISSING, .of_loop = of_loop};
  for (int i = first_read_after(name, scope.start); i < name->subscripted.count; i++) {
    const Node *read = name->subscripted.items[i];
    if (inference.faulty || read->span.end > scope.end) break;
    learn_from(checker, &inference, read);
  }
  if (!inference.faulty && !inference.extent)
    report_at(
        checker, binder->span,
        FORMAT(checker, "index '%s' subscripts no dimension alone, so it has no range", name->text),
        FORMAT(checker, "give it a bound, as in '%s < N'", name->text));
  return inference.faulty ? NULL : inference.extent;
}

static const Expr *check_bound(Checker *checker, const Node *node, bool add_one) {
  CheckedOperand bound = check_expression(checker, node);
  const Expr *expr = require_integer(checker, bound, "a bound");
  if (!expr || !add_one) return expr;
  if (bound.kind != OPERAND_LITERAL) bound = typed(expr);
  return convert_to(checker, operate_on(checker, OP_ADD, bound, integer_literal(1), node->span),
                    TYPE_I64);
}

// The index in `k < e` or `lo <= k < hi`, with either sign; null if the binder has neither form.
static const Node *bounded_name(const Node *binder) {
  if (binder->kind != NODE_COMPARISON || node_count(binder->first) > 3) return NULL;
  for (const Node *operand = binder->first->next; operand; operand = operand->next)
    if (operand->joiner != OPERATOR_LESS && operand->joiner != OPERATOR_LESS_EQUAL) return NULL;
  const Node *name = binder->first->next->next ? binder->first->next : binder->first;
  return name->kind == NODE_NAME ? name : NULL;
}

static bool reject_binder(Checker *checker, const Node *binder, bool of_let) {
  report_at(checker, binder->span,
            of_let ? "an index of a let is 'k' or 'k < size'"
                   : "an index is bound as 'k', 'k < end', 'k <= last' or 'first <= k < end'",
            NULL);
  excuse_names(checker, binder);
  return false;
}

// An index with no bound takes its extent from the reads that end within `scope`.
bool check_binder(Checker *checker, const Node *binder, Span scope, bool of_let) {
  const Expr *low = ir_integer(checker->ir, 0);
  if (binder->kind == NODE_NAME)
    return bind_index(checker, binder, low, infer_extent(checker, binder, scope, false));
  const Node *name = bounded_name(binder);
  if (!name || (of_let && (name != binder->first || name->next->joiner != OPERATOR_LESS)))
    return reject_binder(checker, binder, of_let);
  if (of_let) {
    CheckedOperand extent = check_expression(checker, name->next);
    return bind_index(checker, name, low, require_size(checker, extent, "a let's extent"));
  }
  if (name != binder->first)
    low = check_bound(checker, binder->first, name->joiner == OPERATOR_LESS);
  const Expr *end = check_bound(checker, name->next, name->next->joiner == OPERATOR_LESS_EQUAL);
  return bind_index(checker, name, low, end);
}

static bool descends(const Node *operand) {
  return operand->joiner == OPERATOR_GREATER || operand->joiner == OPERATOR_GREATER_EQUAL;
}

// The index in `hi > t >= lo`, with either sign; null if the binder has another form.
static const Node *descending_name(const Node *binder) {
  if (binder->kind != NODE_COMPARISON || node_count(binder->first) != 3) return NULL;
  const Node *name = binder->first->next;
  return name->kind == NODE_NAME && descends(name) && descends(name->next) ? name : NULL;
}

LoopRange check_loop_binder(Checker *checker, const Node *binder, Span scope) {
  LoopRange range = {binder, .low = ir_integer(checker->ir, 0)};
  if (binder->kind == NODE_NAME) {
    range.end = infer_extent(checker, binder, scope, true);
  } else if ((range.name = bounded_name(binder))) {
    const Node *last = range.name->next;
    if (range.name != binder->first)
      range.low = check_bound(checker, binder->first, range.name->joiner == OPERATOR_LESS);
    range.end = check_bound(checker, last, last->joiner == OPERATOR_LESS_EQUAL);
  } else if ((range.name = descending_name(binder))) {
    const Node *last = range.name->next;
    range.end = check_bound(checker, binder->first, range.name->joiner != OPERATOR_GREATER);
    range.low = check_bound(checker, last, last->joiner == OPERATOR_GREATER);
    range.downward = true;
  } else {
    report_at(checker, binder->span,
              "a loop's index is bound as 't', 't < end' or 'first <= t < end'",
              "to run downward, write 'end > t >= first'");
    excuse_names(checker, binder);
  }
  return range;
}
