// A record is text: its heading, then a line for each winner, with its knob, variant and parameters
// between tabs.
#include "compiler/api/records/record.h"

#include "compiler/api/records/meaning.h"
#include "runtime/base/text.h"
#include "runtime/cache.h"

#include <inttypes.h>
#include <string.h>

static const char heading[] = "tkc tuning record 2";

static void add_quantity(Text *text, Quantity quantity) {
  text_printf(text, " %s%" PRId64, quantity.known ? "" : "?", quantity.value);
  Range bounds = quantity.bounds;
  if (bounds.low || (bounds.high && bounds.high < LARGEST_RUN_TIME_SIZE))
    text_printf(text, ":%" PRId64 ":%" PRId64, bounds.low, bounds.high);
}

Hash record_key(Arena *arena, const Binding *binding, const Facts *facts) {
  const tk_kernel_info *kernel = &binding->kernel->is;
  const Target *target = &facts->target;
  Text text = {.arena = arena};
  text_printf(&text, "sm_%d %d %d%s", target->arch, target->multiprocessors, target->shared_bytes,
              facts->fast_math ? " fast" : "");
  for (int t = 0; t < kernel->type_variable_count; t++)
    text_printf(&text, " %s", type_info[binding->types[t]].name);
  for (int s = 0; s < kernel->size_count; s++) add_quantity(&text, facts->sizes[s]);
  for (int p = 0; p < kernel->parameter_count; p++) {
    const TensorFacts *tensor = &facts->tensors[p];
    text_printf(&text, ", %d", tensor->alignment);
    const Runs *runs = facts->runs ? &facts->runs[p] : &(Runs){0};
    int rank = declared(binding, p)->rank;
    for (int i = 1; i < runs->count; i++, rank++)
      text_printf(&text, " x%" PRId64, runs->extents[i]);
    for (int d = 0; d < rank && !tensor->contiguous; d++) add_quantity(&text, tensor->strides[d]);
  }
  return hash_string(hash_meaning(arena, binding->kernel), text_string(&text));
}

const LaunchFacts *launch_with_knob(const Plan *plan, const char *knob) {
  for (int i = 0; i < plan->launch_count; i++)
    if (!strcmp(plan->launches[i].is.knob, knob)) return &plan->launches[i].is;
  return NULL;
}

Record record_of(Arena *arena, const Plan *usual, const Plan *tuned) {
  Record record = {0};
  for (int i = 0; i < tuned->launch_count; i++) {
    const LaunchFacts *launch = &tuned->launches[i].is;
    const LaunchFacts *before = launch_with_knob(usual, launch->knob);
    if (launch->variant && launch == launch_with_knob(tuned, launch->knob) &&
        (!before || strcmp(before->parameters, launch->parameters) != 0))
      PUSH(arena, record, (Winner){{launch->knob, launch->variant}, launch->parameters});
  }
  return record;
}

static bool parse(Arena *arena, char *rest, Record *record) {
  if (strcmp(strsep(&rest, "\n"), heading) != 0) return false;
  while (rest && *rest) {
    char *line = strsep(&rest, "\n"), *knob = strsep(&line, "\t"), *number = strsep(&line, "\t");
    long variant = line ? strtol(number, NULL, 10) : -1;
    if (variant < 0 || variant > INT16_MAX) return false;
    PUSH(arena, *record, (Winner){{knob, (int)variant}, line});
  }
  return true;
}

typedef struct {
  Bytes found;
  char *text;
} RecordReading;

static tk_status keep_text(Arena *arena, void *context) {
  RecordReading *reading = context;
  reading->text = JOIN(arena, reading->found.data);
  return TK_OK;
}

bool record_read(Arena *arena, Hash key, Record *record) {
  RecordReading reading = {0};
  *record = (Record){0};
  if (!cache_read(CACHE_TUNING, key, &reading.found)) return false;
  tk_status status = arena_run(arena, keep_text, &reading);
  free(reading.found.data);
  if (status != TK_OK) arena_abandon(arena, status);
  return parse(arena, reading.text, record);
}

bool record_write(Arena *arena, Hash key, Record record) {
  Text text = {.arena = arena};
  text_printf(&text, "%s\n", heading);
  FOR_EACH (winner, record)
    text_printf(&text, "%s\t%d\t%s\n", winner->knob.name, winner->knob.variant, winner->parameters);
  return cache_write(CACHE_TUNING, key, text.bytes, text.length);
}
