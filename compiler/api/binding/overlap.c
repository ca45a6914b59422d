// Both questions come down to one: can a sum of stride * count, with each count from 0 to its
// limit, land in a given interval? The search takes the largest stride first, which in any layout
// that slicing and transposing make leaves one or two counts worth trying.
#include "compiler/api/binding/overlap.h"

#include "compiler/ir/range.h"

#include <stdlib.h>

enum { MAX_TERMS = 2 * MAX_RANK, MAX_TRIES = 1 << 20 };

typedef struct {
  int64_t stride;
  Wide limit;
  Wide reach;      // the most that this term and those after it add up to
  int64_t divisor; // of all their strides
} StrideTerm;

typedef struct {
  StrideTerm terms[MAX_TERMS + 1]; // by falling stride, and then one that adds nothing
  int count, tries;
} StrideSum;

static void add_term(StrideSum *sum, int64_t stride, Wide limit) {
  int at = 0;
  if (!stride || !limit) return;
  while (at < sum->count && sum->terms[at].stride > stride) at++;
  if (at < sum->count && sum->terms[at].stride == stride) {
    sum->terms[at].limit += limit;
    return;
  }
  for (int i = sum->count++; i > at; i--) sum->terms[i] = sum->terms[i - 1];
  sum->terms[at] = (StrideTerm){.stride = stride, .limit = limit};
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

static Overlap search(StrideSum *sum, int at, Wide low, Wide high) {
  const StrideTerm *term = &sum->terms[at];
  if (high < 0 || low > term->reach) return OVERLAP_NONE;
  if (low <= 0) return OVERLAP_FOUND;
  if (high - high % term->divisor < low) return OVERLAP_NONE;
  Wide needed = low - term[1].reach, most = high / term->stride;
  Wide count = needed > 0 ? (needed + term->stride - 1) / term->stride : 0;
  for (; count <= most && count <= term->limit; count++) {
    if (++sum->tries > MAX_TRIES) return OVERLAP_UNDECIDED;
    Overlap found = search(sum, at + 1, low - count * term->stride, high - count * term->stride);
    if (found != OVERLAP_NONE) return found;
  }
  return OVERLAP_NONE;
}

static Overlap can_reach(StrideSum *sum, Wide low, Wide high) {
  sum->tries = 0;
  sum->terms[sum->count] = (StrideTerm){0};
  for (StrideTerm *term = sum->terms + sum->count; term-- > sum->terms;) {
    term->reach = term[1].reach + term->stride * term->limit;
    term->divisor = common_divisor(term->stride, term[1].divisor);
  }
  return search(sum, 0, low, high);
}

static int64_t step_of(const MemoryView *view, int dimension) {
  return llabs(operand_stride(view->operand, dimension)) * view->element_bytes;
}

// A shared byte lies some steps up from the start of `a` and some steps down from the end of `b`.
Overlap views_overlap(const MemoryView *a, const MemoryView *b) {
  StrideSum sum;
  sum.count = 0;
  for (int d = 0; d < a->operand->rank; d++)
    add_term(&sum, step_of(a, d), a->operand->shape[d] - 1);
  for (int d = 0; d < b->operand->rank; d++)
    add_term(&sum, step_of(b, d), b->operand->shape[d] - 1);
  Wide distance = (Wide)b->end - 1 - a->start;
  return can_reach(&sum, distance - (a->element_bytes - 1) - (b->element_bytes - 1), distance);
}

// The usual layout: each step clears all that the smaller ones cover.
static bool is_nested(const MemoryView *view) {
  const Operand *operand = view->operand;
  for (int d = 0; d < operand->rank; d++) {
    int64_t covered = 0, step = step_of(view, d);
    for (int other = 0; other < operand->rank; other++)
      if (other != d && step_of(view, other) <= step)
        covered += step_of(view, other) * (operand->shape[other] - 1);
    if (operand->shape[d] > 1 && step <= covered) return false;
  }
  return true;
}

// Two places meet if their subscripts' differences, times the strides, add up to 0. The first
// difference that is not 0 can be taken as positive; each later one is shifted to start at 0.
Overlap view_overlaps_itself(const MemoryView *view) {
  const Operand *operand = view->operand;
  if (is_nested(view)) return OVERLAP_NONE;
  for (int first = 0; first < operand->rank; first++) {
    if (operand->shape[first] < 2) continue;
    StrideSum sum = {0};
    Wide target = -step_of(view, first);
    add_term(&sum, step_of(view, first), operand->shape[first] - 2);
    for (int d = first + 1; d < operand->rank; d++) {
      add_term(&sum, step_of(view, d), 2 * (Wide)(operand->shape[d] - 1));
      target += (Wide)step_of(view, d) * (operand->shape[d] - 1);
    }
    Overlap found = can_reach(&sum, target, target);
    if (found != OVERLAP_NONE) return found;
  }
  return OVERLAP_NONE;
}
