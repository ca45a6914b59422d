#include "compiler/lower/report.h"

#include "compiler/ir/print.h"
#include "compiler/lower/cost.h"

static void add_amount(Text *text, double amount, const char *unit) {
  static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
  int prefix = 0;
  for (; amount >= 999.5 && prefix + 1 < COUNT_OF(prefixes); prefix++) amount /= 1000;
  text_add_rounded(text, amount, 3);
  text_printf(text, " %s%s", prefixes[prefix], unit);
}

static void report_targets(Compilation *c, const Stage *stage, Text *text) {
  const char *lead = "  stores ";
  FOR_EACH (store, stage->stores) {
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

void report_launch(Compilation *c, const Stage *stage, const Launch *launch, Text *text) {
  text_printf(text, "launch %d: %s\n  ", launch->number + 1, launch->schedule);
  print_expr(text, c->kernel, launch->function.blocks);
  text_printf(text, " block%s of %d threads\n", is_integer(launch->function.blocks, 1) ? "" : "s",
              launch->function.threads);
  report_targets(c, stage, text);
  StageList alone = {(Stage *)stage, 1, 1};
  double bytes = least_bytes(c->ir, alone, true), operations = least_operations(c->ir, alone);
  if (bytes) {
    text_add(text, "  moves ");
    add_amount(text, bytes, "B");
    if (operations) text_add(text, " for ");
    if (operations) add_amount(text, operations, "FLOP");
    text_add(text, "\n");
  }
  if (stage->note) text_printf(text, "  note: %s\n", stage->note);
}

void report_scratch(Compilation *c, const Expr *bytes, Text *text) {
  text_add(text, "scratch: ");
  print_expr(text, c->kernel, bytes);
  text_add(text, " bytes\n");
}
