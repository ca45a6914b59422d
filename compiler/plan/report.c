#include "compiler/plan/report.h"

#include "compiler/ir/print.h"
#include "compiler/stage/domain.h"

#include <inttypes.h>

static void add_amount(Text *text, double amount, const char *unit) {
  static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
  int prefix = 0;
  for (; amount >= 999.5 && prefix + 1 < COUNT_OF(prefixes); prefix++) amount /= 1000;
  text_add_rounded(text, amount, 3);
  text_printf(text, " %s%s", prefixes[prefix], unit);
}

// What a launch that runs loops stores is in its statements, and its scratch may stay on chip.
static void add_parameters_written(Arena *arena, const Stage *stage, BufferList *buffers) {
  for (int i = 0; i < stage->body_count; i++)
    add_parameters_written(arena, &stage->body[i], buffers);
  FOR_EACH (store, stage->stores)
    if (store->target && store->target->buffer->parameter >= 0 &&
        !holds_buffer(*buffers, store->target->buffer))
      PUSH(arena, *buffers, store->target->buffer);
}

static void report_loops(Compilation *c, const Stage *stage, Text *text) {
  BufferList buffers = {0};
  add_parameters_written(c->arena, stage, &buffers);
  if (stage->loop)
    text_printf(text, "  runs the loop over %s", stage->loop->name);
  else
    text_printf(text, "  runs %d statements", stage->body_count);
  FOR_EACH (buffer, buffers)
    text_printf(text, "%s%s", buffer == buffers.items ? ", and stores " : ", ", (*buffer)->name);
  text_add(text, "\n");
}

static void report_targets(Compilation *c, const Stage *stage, Text *text) {
  const char *lead = "  stores ";
  FOR_EACH (store, stage->stores) {
    const Store *first = stage->stores.items;
    while (first->target != store->target) first++;
    if (first != store) continue;
    text_add(text, lead);
    lead = ", ";
    text_add(text, store->target ? store->target->name : "any bounds error");
    if (!store->target || store->target->buffer->parameter >= 0) continue;
    text_add(text, " (scratch [");
    for (int i = 0; i < store->target->rank; i++) {
      text_add(text, i ? ", " : "");
      print_expr(text, c->kernel, store->target->shape[i]);
    }
    text_add(text, "])");
  }
  text_add(text, "\n");
}

static void add_time(Text *text, double microseconds) {
  text_add_rounded(text, microseconds < 1000 ? microseconds : microseconds / 1000, 3);
  text_add(text, microseconds < 1000 ? " us" : " ms");
}

static void add_work(Text *text, double bytes, double operations) {
  add_amount(text, bytes, "B");
  if (operations) text_add(text, " for ");
  if (operations) add_amount(text, operations, "OP");
}

static void report_launch(Compilation *c, const Launch *launch, int number, Text *text) {
  FOR_EACH (repeat, launch->repeats) {
    const ForLoop *loop = repeat->stage->loop;
    text_printf(text, "launches %d to %d ", number + 1, number + repeat->launches);
    if (loop)
      text_printf(text, "are repeated for the loop over %s: ", loop->name);
    else
      text_add(text, "work in slices, to bound their scratch: ");
    print_expr(text, c->kernel, repeat->stage->passes);
    text_add(text, " passes\n");
  }
  text_printf(text, "launch %d: %s\n  ", number + 1, launch->is.words);
  print_expr(text, c->kernel, launch->function.blocks);
  text_printf(text, " block%s of %d threads\n", is_integer(launch->function.blocks, 1) ? "" : "s",
              launch->function.threads);
  FOR_EACH (stage, launch->stages) (stage->body ? report_loops : report_targets)(c, stage, text);
  text_add(text, "  moves ");
  add_work(text, launch->is.bytes, launch->is.operations);
  text_add(text, ", in about ");
  add_time(text, launch->is.microseconds);
  text_add(text, "\n");
  if (launch->is.note) text_printf(text, "  note: %s\n", launch->is.note);
  if (launch->is.shortfall) text_printf(text, "  note: %s\n", launch->is.shortfall);
}

static void add_run_time_sizes(const Compilation *c, Text *text) {
  bool has_unbounded = false;
  for (int i = 0; i < c->kernel->sizes.count; i++) {
    Quantity size = c->facts->sizes[i];
    if (size.known) continue;
    if (size.bounds.high == LARGEST_RUN_TIME_SIZE)
      has_unbounded = true;
    else
      text_printf(text, ", with %s at %" PRId64, c->kernel->sizes.items[i], size.bounds.high);
  }
  if (has_unbounded) text_printf(text, ", with %d for each run-time size", GUESSED_SIZE);
}

const char *report_plan(Compilation *c, LaunchList launches, const Expr *scratch_bytes,
                        const Plan *plan) {
  Text text = {.arena = c->arena};
  for (int i = 0; i < launches.count; i++) report_launch(c, &launches.items[i], i, &text);
  text_add(&text, "scratch: ");
  print_expr(&text, c->kernel, scratch_bytes);
  text_add(&text, " bytes\nestimate: ");
  add_time(&text, plan->microseconds);
  text_printf(&text, " on %s", c->facts->target.name);
  add_run_time_sizes(c, &text);
  if (plan->bytes) text_add(&text, "; the mathematics needs ");
  if (plan->bytes) add_work(&text, plan->bytes, plan->operations);
  text_add(&text, "\n");
  return text_string(&text);
}
