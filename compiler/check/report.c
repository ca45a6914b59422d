// Errors, and the limits that end a check at once.
#include "compiler/check/checker.h"

#include "compiler/ir/print.h"

#include <string.h>

// A fault in a function is met again at each call, and only its first report is shown.
enum { MOST_REPORTS = 10 * MAX_DIAGNOSTICS };

// Constants and repeats are no operations, yet functions can multiply them without end. A file
// that calls none takes at most a quarter of this many steps.
enum { MOST_STEPS = 4 * MAX_SOURCE_BYTES };

CheckedOperand report_error(Checker *checker, Diagnostic diagnostic) {
  if (!checker->calls.count || !checker->quiet_functions)
    diagnostics_add(checker->diagnostics, diagnostic);
  if (++checker->reports == MOST_REPORTS || checker->diagnostics->errors == MAX_DIAGNOSTICS)
    arena_abandon(checker->arena, TK_ERROR_PROGRAM);
  return FAULTY;
}

CheckedOperand report_at(Checker *checker, Span span, const char *message, const char *hint) {
  return report_error(checker, (Diagnostic){.span = span, .message = message, .hint = hint});
}

// Says too where the types came from, if that is somewhere else.
CheckedOperand report_type(Checker *checker, Span span, const char *message, const char *hint) {
  Diagnostic error = {.span = span, .message = message, .hint = hint};
  const Kernel *kernel = checker->kernel;
  if (checker->syntax && checker->calls.count) {
    error.note_span = checker->calls.items[0]->span;
    error.note = "in this call";
  } else if (checker->kernel_calls.count) {
    error.note_span = checker->kernel_calls.items[0]->span;
    error.note = "with the types of this call";
  } else if (checker->types && kernel->type_variables.count) {
    Text text = {.arena = checker->arena};
    for (int i = 0; i < kernel->type_variables.count; i++)
      text_printf(&text, "%s %s = %s", i ? "," : "with", kernel->type_variables.items[i],
                  type_info[checker->types[i]].name);
    error.note_span = checker->syntax->name->span;
    error.note = text_string(&text);
  }
  return report_error(checker, error);
}

void report_limit(Checker *checker, Span span, const char *what, int limit) {
  const char *message = FORMAT(checker, "%s than the limit of %d", what, limit);
  diagnostics_add(checker->diagnostics, (Diagnostic){.span = span, .message = message});
  checker->past_limit = true;
  arena_abandon(checker->arena, TK_ERROR_PROGRAM);
}

static _Noreturn void report_operations(Checker *checker, Span span) {
  if (checker->calls.count) span = checker->calls.items[0]->span;
  if (checker->kernel_calls.count) span = checker->kernel_calls.items[0]->span;
  report_limit(checker, span, "with its calls expanded, the kernel has more operations",
               MAX_OPERATIONS);
}

// Nodes are numbered as they are made, so an old one is a subexpression that has been counted.
const Expr *count_operation(Checker *checker, const Expr *expr, Span span) {
  if (expr->id < checker->nodes_counted) return expr;
  checker->nodes_counted = expr->id + 1;
  if (++checker->operations > MAX_OPERATIONS) report_operations(checker, span);
  return expr;
}

void count_steps(Checker *checker, int64_t steps, Span span) {
  checker->steps += steps;
  if (checker->steps > MOST_STEPS) report_operations(checker, span);
}

Span name_span(const Checker *checker, const Node *node) {
  return (Span){node->span.start, node->span.start + (int)strlen(name_of(checker, node))};
}

const char *count_phrase(Checker *checker, int count, const char *noun) {
  return FORMAT(checker, "%d %s%s", count, noun, count == 1 ? "" : "s");
}

const char *size_text(Checker *checker, const Expr *size) {
  Text text = {.arena = checker->arena};
  print_expr(&text, checker->kernel, size);
  return text_string(&text);
}
