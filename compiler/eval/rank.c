// Ranks. The terms of a row are sorted once, and kept for all the ranks that are asked of it.
#include "compiler/eval/machine.h"

#include "compiler/ir/combiner.h"

#include <math.h>
#include <stdlib.h>

enum { STARTING, COLLECTING };

// With more terms than this, a rank forgets its rows before it sorts another.
enum { MOST_TERMS_KEPT = 1 << 22 };

// Keys rise through the order. NaN has the lowest, and -0 has that of 0.
static uint64_t key_of(Value term, Type type, bool descends) {
  const uint64_t sign = UINT64_C(1) << 63;
  uint64_t key = (uint64_t)term.integer ^ sign;
  if (type_is_float(type)) {
    if (isnan(term.real)) return 0;
    key = term.real == 0 ? sign : term.real < 0 ? ~(uint64_t)term.integer : key;
  }
  return descends ? ~key : key;
}

static int compare_terms(const void *left, const void *right) {
  const SortedTerm *a = left, *b = right;
  if (a->key != b->key) return a->key < b->key ? -1 : 1;
  return (a->place > b->place) - (a->place < b->place);
}

static void start_row(Machine *machine, EvalStep *step) {
  EvalLoop *loop = step->loop;
  if (loop->sorted.count > MOST_TERMS_KEPT) {
    loop->sorted.count = 0;
    memo_forget(&loop->memo);
  }
  loop->row = loop->sorted.count;
  PUSH(machine->arena, loop->sorted, (SortedTerm){0});
  step->phase = COLLECTING;
  enter_loop(machine, step);
}

static void finish_row(Machine *machine, EvalLoop *loop) {
  SortedTerm *head = &loop->sorted.items[loop->row];
  head->place = loop->sorted.count - loop->row - 1;
  qsort(head + 1, (size_t)head->place, sizeof *head, compare_terms);
  leave_loop(machine, loop, (Value){.integer = loop->row});
}

static Value term_at_rank(const EvalStep *step, int64_t row) {
  const Combiner *combiner = combiner_of(step->op);
  const SortedTerm *head = &step->loop->sorted.items[row];
  int64_t rank = step->args[3]->value.integer;
  if (rank < 0 || rank >= head->place) return combiner_empty(combiner, step->expr->type);
  return combiner->searches ? (Value){.integer = head[1 + rank].place} : head[1 + rank].value;
}

EvalStep *advance_rank(Machine *machine, EvalStep *step) {
  EvalLoop *loop = step->loop;
  if (step->phase == STARTING) {
    if (!is_ready(step->args[3])) return step->args[3];
    Value row;
    if (recall_loop(loop, &row)) {
      step->value = term_at_rank(step, row.integer);
      return NULL;
    }
    for (int i = 0; i < 2; i++)
      if (!is_ready(step->args[i])) return step->args[i];
    start_row(machine, step);
  }
  EvalStep *index = loop->index, *body = step->args[2];
  bool descends = combiner_of(step->op)->step == OP_MAX;
  for (; index->value.integer < loop->end; set_index(machine, index, index->value.integer + 1)) {
    if (!is_ready(body)) return body;
    uint64_t key = key_of(body->value, reduction_body(step->expr)->type, descends);
    PUSH(machine->arena, loop->sorted, (SortedTerm){key, index->value.integer, body->value});
  }
  finish_row(machine, loop);
  step->value = term_at_rank(step, loop->row);
  return NULL;
}
