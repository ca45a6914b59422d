#include "compiler/api/plans/log.h"

#include "runtime/base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const tk_plan *plan, *before;
  const char *cause;
} LogLine;

static const char *spell_size(Arena *arena, Quantity size) {
  if (size.known) return arena_printf(arena, "%" PRId64, size.value);
  const char *step = size.value ? arena_printf(arena, " in steps of %" PRId64, size.value) : "";
  if (size.bounds.high == LARGEST_RUN_TIME_SIZE) return JOIN(arena, "any", step);
  return arena_printf(arena, "up to %" PRId64 "%s", size.bounds.high, step);
}

static bool have_same_strides(const TensorFacts *a, const TensorFacts *b, int rank) {
  for (int d = 0; d < rank && !a->contiguous; d++)
    if (a->strides[d].known != b->strides[d].known || a->strides[d].value != b->strides[d].value)
      return false;
  return a->contiguous == b->contiguous;
}

static void add_changes(Text *text, const tk_plan *plan, const tk_plan *before) {
  const tk_kernel_info *kernel = &plan->kernel->is;
  for (int t = 0; t < kernel->type_variable_count; t++)
    if (plan->types[t] != before->types[t])
      text_printf(text, "; %s is %s, and was %s", kernel->type_variables[t],
                  type_info[plan->types[t]].name, type_info[before->types[t]].name);
  for (int s = 0; s < kernel->size_count; s++) {
    const char *now = spell_size(text->arena, plan->facts.sizes[s]);
    const char *then = spell_size(text->arena, before->facts.sizes[s]);
    if (strcmp(now, then) != 0)
      text_printf(text, "; %s is %s, and was %s", kernel->sizes[s], now, then);
  }
  for (int p = 0; p < kernel->parameter_count; p++) {
    const tk_parameter *parameter = tk_kernel_parameter(plan->kernel, p);
    const TensorFacts *now = &plan->facts.tensors[p], *then = &before->facts.tensors[p];
    if (!have_same_strides(now, then, parameter->rank))
      text_printf(text, "; %s has other strides", parameter->name);
    if (now->alignment != then->alignment)
      text_printf(text, "; %s is aligned to %d bytes", parameter->name, now->alignment);
  }
}

static tk_status print_line(Arena *arena, void *context) {
  const LogLine *line = context;
  Text causes = {.arena = arena};
  if (line->cause || !line->before)
    text_printf(&causes, "; %s", line->cause ? line->cause : "its first call");
  else
    add_changes(&causes, line->plan, line->before);
  fprintf(stderr, "tkc: compiled %s in %.2f s:%s\n", line->plan->kernel->is.name,
          line->plan->compile_seconds, causes.length ? causes.bytes + 1 : " another GPU");
  return TK_OK;
}

void log_compilation(const tk_plan *plan, const tk_plan *before, const char *cause) {
  const char *log = getenv("TKC_LOG");
  if (plan->compile_seconds && log && !strcmp(log, "compile"))
    with_arena(print_line, &(LogLine){plan, before, cause});
}
