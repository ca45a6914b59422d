#include "compiler/api/plans/history.h"

#include "compiler/api/aim.h"
#include "compiler/api/binding/classes.h"
#include "compiler/api/binding/widen.h"
#include "compiler/api/records/record.h"

#include <stdlib.h>

// A model has a handful of widths, which are round numbers or are given by name, and one kernel may
// meet them all. The lengths of its inputs are neither, and never stop coming.
enum { FIXED_VALUES = 2, FIXED_WIDTHS = 6, ROUND = 128 };

// A size stays fixed for up to so many values while it would be so much slower at run time.
enum { FIXED_WHILE_FASTER = 16 };
static const double MUCH_SLOWER = 1.5;

// Less alignment than this gains too little for the compilation that losing it would cost.
enum { LEAST_ALIGNMENT = 4, MOST_ALIGNMENT = 256 };

enum { SHAPES_SEEN = 4096 };

// A pattern has a word for each size, and then for each stride. A word is the value, if it is
// fixed; minus a power of two that divides it, if it is dynamic; or this, if there is no choice.
#define SETTLED INT64_MIN

struct Pattern {
  _Atomic(Pattern *) next;
  bool is_exact; // nothing in it is dynamic
  int64_t words[];
};

static int word_count(const tk_kernel *kernel) {
  return kernel->is.size_count + kernel->dimension_count + MAX_RANK * kernel->layout_count;
}

// A tensor with `...` has as many strides as its axes need.
static int most_strides(const Binding *binding, int p) {
  return declared(binding, p)->rank + (declared(binding, p)->axes_dimension < 0 ? 0 : MAX_RANK);
}

static bool is_dynamic(int64_t word) { return word < 0 && word != SETTLED; }

static bool fits(int64_t word, int64_t value) {
  return is_dynamic(word) ? value != SETTLED && value % word == 0 : word == value;
}

static int64_t size_word(const Binding *binding, int s) {
  int64_t value = binding->call.sizes[s];
  return binding->sizes[s].mark || value > LARGEST_RUN_TIME_SIZE ? SETTLED : value;
}

// The strides that are known depend on which sizes are.
static int64_t stride_word(const Binding *binding, int p, int d) {
  if (!bound_tensor(binding, p) || binding->parameters[p].contiguous ||
      d >= binding->call.operands[p].rank)
    return SETTLED;
  Quantity stride = stride_of(binding, p, d);
  return stride.known && stride.value > 1 ? stride.value : SETTLED;
}

// ---- Following a pattern ----

static void set_size(Binding *binding, int s, int64_t word) {
  SizeState *size = &binding->sizes[s];
  size->dynamic = size->mark == MARK_DYNAMIC || is_dynamic(word);
  size->zeros = is_dynamic(word) ? __builtin_ctzll(-word) : 0;
}

static void leave_as_marked(Binding *binding) {
  for (int s = 0; s < binding->kernel->is.size_count; s++) set_size(binding, s, SETTLED);
  for (int p = 0; p < binding->kernel->is.parameter_count; p++)
    binding->parameters[p].dynamic_strides = 0;
  choose_classes(binding);
}

static bool follow(const Pattern *pattern, Binding *binding) {
  const tk_kernel_info *kernel = &binding->kernel->is;
  for (int s = 0; s < kernel->size_count; s++)
    if (!fits(pattern->words[s], size_word(binding, s))) return false;
  for (int s = 0; s < kernel->size_count; s++) set_size(binding, s, pattern->words[s]);
  const int64_t *word = pattern->words + kernel->size_count;
  for (int p = 0; p < kernel->parameter_count; p++) {
    uint32_t dynamic = binding->parameters[p].dynamic_strides = 0;
    for (int d = 0; d < most_strides(binding, p); d++, word++) {
      if (!fits(*word, stride_word(binding, p, d))) return false;
      dynamic |= (uint32_t)is_dynamic(*word) << d;
    }
    binding->parameters[p].dynamic_strides = dynamic;
  }
  choose_classes(binding);
  return true;
}

static const Pattern *follow_first(const History *history, Binding *binding) {
  const Pattern *pattern = history->first;
  while (pattern && !follow(pattern, binding)) pattern = pattern->next;
  return pattern;
}

// A shape may have a tuning record, which is looked for before it first runs as a dynamic one.
static _Atomic uint32_t *seen_slot(const History *history, Binding *binding, uint32_t *tag) {
  int64_t key[longest_key(binding->kernel)];
  leave_as_marked(binding);
  uint64_t hash = hash_key(key, key_of(binding, key) * sizeof *key);
  *tag = (uint32_t)(hash >> 32) | 1;
  return &history->seen[hash % SHAPES_SEEN];
}

bool history_apply(const History *history, Binding *binding) {
  uint32_t tag = 0;
  _Atomic uint32_t *seen = history->seen;
  bool is_seen = seen && *seen_slot(history, binding, &tag) == tag;
  const Pattern *pattern = follow_first(history, binding);
  return pattern && (pattern->is_exact || is_seen);
}

bool history_is_fixed(const History *history, Binding *binding) {
  const Pattern *pattern = follow_first(history, binding);
  return pattern && pattern->is_exact;
}

// ---- Making a pattern ----

typedef struct {
  int count;         // of different values that are fixed, with this one
  int64_t alignment; // of them all
  bool was_dynamic;
} Past;

static Past past_of(const History *history, int at, int64_t value) {
  int64_t values[FIXED_WHILE_FASTER + 1] = {value};
  Past past = {1, .alignment = power_dividing(value, MOST_ALIGNMENT)};
  for (const Pattern *pattern = history->first; pattern; pattern = pattern->next) {
    int64_t word = pattern->words[at];
    if (word == SETTLED) continue;
    past.was_dynamic |= is_dynamic(word);
    past.alignment = power_dividing(word, past.alignment);
    int same = 0;
    while (same < past.count && values[same] != word) same++;
    if (same == past.count && past.count < COUNT_OF(values)) values[past.count++] = word;
  }
  return past;
}

typedef struct {
  History *history;
  Binding *binding;
  Target target;
  int64_t *words;
} HistoryMaker;

static bool is_much_slower_when_dynamic(Arena *arena, const HistoryMaker *maker, int s,
                                        int64_t word) {
  Binding *binding = maker->binding;
  Facts fixed = facts_of(arena, binding, maker->target);
  set_size(binding, s, word);
  binding->sizes[s].class = class_of(binding->call.sizes[s]);
  Facts dynamic = facts_of(arena, binding, maker->target);
  ((Quantity *)dynamic.sizes)[s].bounds.high = binding->call.sizes[s];
  return estimate_for(arena, binding, &dynamic) >
         MUCH_SLOWER * estimate_for(arena, binding, &fixed);
}

static int64_t choose_size_word(Arena *arena, const HistoryMaker *maker, int s) {
  int64_t value = size_word(maker->binding, s);
  if (value == SETTLED) return value;
  Past past = past_of(maker->history, s, value);
  int64_t dynamic = past.alignment < LEAST_ALIGNMENT ? -1 : -past.alignment;
  if (past.was_dynamic || past.count > FIXED_WHILE_FASTER) return dynamic;
  bool is_width = past.alignment >= ROUND || maker->binding->sizes[s].origin == FROM_SETTING;
  if (past.count <= (is_width ? FIXED_WIDTHS : FIXED_VALUES)) return value;
  return is_much_slower_when_dynamic(arena, maker, s, dynamic) ? value : dynamic;
}

static bool has_static_size(const Binding *binding) {
  for (int s = 0; s < binding->kernel->is.size_count; s++)
    if (binding->sizes[s].mark == MARK_STATIC) return true;
  return false;
}

static void write_stride_words(const HistoryMaker *maker, bool may_be_dynamic) {
  const Binding *binding = maker->binding;
  int at = binding->kernel->is.size_count;
  for (int p = 0; p < binding->kernel->is.parameter_count; p++)
    for (int d = 0; d < most_strides(binding, p); d++, at++) {
      int64_t value = maker->words[at] = stride_word(binding, p, d);
      if (value == SETTLED || !may_be_dynamic) continue;
      Past past = past_of(maker->history, at, value);
      if (past.was_dynamic || past.count > FIXED_VALUES) maker->words[at] = -1;
    }
}

static tk_status insert(_Atomic(Pattern *) *link, const HistoryMaker *maker) {
  int count = word_count(maker->binding->kernel);
  Pattern *pattern = malloc(sizeof *pattern + count * sizeof *pattern->words);
  if (!pattern) return out_of_host_memory();
  *pattern = (Pattern){*link, .is_exact = true};
  for (int i = 0; i < count; i++)
    pattern->is_exact &= !is_dynamic(pattern->words[i] = maker->words[i]);
  *link = pattern;
  return TK_OK;
}

static tk_status fix(Arena *arena, void *context) {
  HistoryMaker *maker = context;
  if (history_is_fixed(maker->history, maker->binding)) return TK_OK;
  leave_as_marked(maker->binding);
  maker->words = NEW_ARRAY(arena, int64_t, word_count(maker->binding->kernel));
  for (int s = 0; s < maker->binding->kernel->is.size_count; s++)
    maker->words[s] = size_word(maker->binding, s);
  write_stride_words(maker, false);
  return insert(&maker->history->first, maker);
}

static tk_status append(Arena *arena, HistoryMaker *maker) {
  Binding *binding = maker->binding;
  leave_as_marked(binding);
  maker->words = NEW_ARRAY(arena, int64_t, word_count(binding->kernel));
  for (int s = 0; s < binding->kernel->is.size_count; s++)
    set_size(binding, s, maker->words[s] = choose_size_word(arena, maker, s));
  write_stride_words(maker, !has_static_size(binding));
  _Atomic(Pattern *) *link = &maker->history->first;
  while (*link) link = &(*link)->next;
  return insert(link, maker);
}

static tk_status add(Arena *arena, void *context) {
  HistoryMaker *maker = context;
  History *history = maker->history;
  Binding *binding = maker->binding;
  if (!follow_first(history, binding)) TRY(append(arena, maker));
  if (follow_first(history, binding)->is_exact) return TK_OK;
  _Atomic uint32_t *seen = history->seen;
  if (!seen && !(seen = calloc(SHAPES_SEEN, sizeof *seen))) return out_of_host_memory();
  history->seen = seen;
  uint32_t tag;
  _Atomic uint32_t *slot = seen_slot(history, binding, &tag);
  Facts exact = widened_facts(arena, binding, maker->target);
  if (record_read(arena, record_key(arena, binding, &exact), &(Record){0}))
    return fix(arena, maker);
  *slot = tag;
  follow_first(history, binding);
  return TK_OK;
}

tk_status history_add(History *history, Binding *binding, const Gpu *gpu) {
  HistoryMaker maker = {history, .binding = binding};
  TRY(aim_at_gpu(gpu, &maker.target));
  return with_arena(add, &maker);
}

tk_status history_fix(History *history, Binding *binding) {
  return with_arena(fix, &(HistoryMaker){history, .binding = binding});
}

void history_destroy(History *history) {
  for (Pattern *pattern = history->first, *next; pattern; pattern = next) {
    next = pattern->next;
    free(pattern);
  }
  free((void *)history->seen);
}
