#include "compiler/api/json.h"

#include <inttypes.h>

enum { JSON_VERSION = 1, DIGITS = 4 };

// Names are ASCII words, and the compiler's own sentences have no quotation mark or backslash.
static void add_string(Text *text, const char *key, const char *value) {
  text_printf(text, "\"%s\": \"%s\", ", key, value);
}

static void add_figure(Text *text, const char *key, double value) {
  text_printf(text, "\"%s\": ", key);
  text_add_rounded(text, value, DIGITS);
  text_add(text, ", ");
}

// A count is null if it depends on a size that is left to run time.
static void add_count(Text *text, const char *key, Formula count) {
  if (count.count == 1 && count.steps->op == FORMULA_CONSTANT)
    text_printf(text, "\"%s\": %" PRId64 ", ", key, count.steps->value);
  else
    text_printf(text, "\"%s\": null, ", key);
}

static void add_loops(Text *text, const PlanLoop *loops, int count) {
  if (!count) return;
  text_printf(text, "\"loop_launches\": %d, ", loops->launches);
  add_count(text, "loop_passes", loops->passes);
  if (count == 1) return;
  text_add(text, "\"inner_loop\": {");
  add_loops(text, loops + 1, count - 1);
  text_printf(text, "\"depth\": %d}, ", loops[1].depth);
}

static void add_launch(Text *text, const PlanLaunch *launch) {
  text_add(text, "\n    {");
  add_string(text, "symbol", launch->symbol);
  add_string(text, "schedule", launch->is.schedule);
  add_string(text, "parameters", launch->is.words);
  text_printf(text, "\"tensor_cores\": %s,\n     ", launch->is.tensor_cores ? "true" : "false");
  add_count(text, "blocks", launch->blocks);
  text_printf(text, "\"threads\": %d, ", launch->threads);
  add_loops(text, launch->loops, launch->loop_count);
  add_figure(text, "operations", launch->is.operations);
  add_figure(text, "bytes", launch->is.bytes);
  add_figure(text, "estimated_us", launch->is.microseconds);
  const char *note = launch->is.note, *shortfall = launch->is.shortfall;
  text_add(text, "\"notes\": [");
  if (note) text_printf(text, "\"%s\"%s", note, shortfall ? ", " : "");
  if (shortfall) text_printf(text, "\"%s\"", shortfall);
  text_add(text, "]}");
}

static void add_kernel(Text *text, const tk_kernel *kernel, const Plan *plan) {
  text_add(text, "\n  {");
  add_string(text, "name", kernel->is.name);
  add_count(text, "scratch_bytes", plan->workspace_bytes);
  add_figure(text, "estimated_us", plan->microseconds);
  add_figure(text, "unfused_us", plan->unfused_microseconds);
  text_add(text, "\"launches\": [");
  for (int i = 0; i < plan->launch_count; i++) {
    if (i) text_add(text, ",");
    add_launch(text, &plan->launches[i]);
  }
  text_add(text, "]}");
}

void write_plans_as_json(Text *text, const tk_kernel *kernels, const Plan *plans, int count) {
  text_printf(text, "{\"version\": %d, \"kernels\": [", JSON_VERSION);
  for (int k = 0; k < count; k++) {
    if (k) text_add(text, ",");
    add_kernel(text, &kernels[k], &plans[k]);
  }
  text_add(text, "]}\n");
}
