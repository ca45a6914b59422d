#include "compiler/specialise/needed.h"

#include "compiler/ir/prove.h"

enum { MOST_SLICES = 63, MOST_REDUCTIONS = 64 }; // the second is for one statement

// The slices along one dimension that have been seen to be read whole, as in `flux[e, 0, i]`.
typedef struct {
  int dimension;
  uint64_t seen;
} SeenSlices;

typedef struct {
  Rewrite *sizes;
  bool *is_needed;
  SeenSlices *slices;
  const Tensor *reader;
  int reductions;
} NeedSearch;

static bool may_be_empty(const NeedSearch *search, const Expr *index) {
  const Expr *low = index_low(index), *end = index_end(index);
  return low->needs || end->needs || search->reader->loop ||
         !prove_ordered(search->sizes->ir, rewrite(search->sizes, low), 1,
                        rewrite(search->sizes, end));
}

static void note_slice(NeedSearch *search, const Tensor *let, int dimension, int64_t slice) {
  const Expr *extent = rewrite(search->sizes, let->shape[dimension]);
  SeenSlices *slices = &search->slices[let->number];
  if (!is_constant(extent) || extent->range.low > MOST_SLICES || slice < 0 ||
      slice >= extent->range.low || (slices->seen && slices->dimension != dimension))
    return;
  *slices = (SeenSlices){dimension, slices->seen | UINT64_C(1) << slice};
  search->is_needed[let->number] |= __builtin_popcountll(slices->seen) == extent->range.low;
}

// If one of the `doubtful` indices has no value, the read is not made. That is harmless only where
// the let then has no elements either.
static void note_read(NeedSearch *search, const Expr *read, Levels doubtful) {
  const Tensor *let = read->as.tensor;
  if (let->kind != TENSOR_LET || let->loop != search->reader->loop) return;
  Levels spanning = 0;
  int fixed = -1;
  for (int d = 0; d < read->count; d++) {
    const Expr *at = read->args[d];
    if (is_constant(at) && fixed < 0)
      fixed = d;
    else if (at->op == OP_INDEX && is_integer(index_low(at), 0) && index_end(at) == let->shape[d] &&
             !(at->uses & spanning))
      spanning |= at->uses;
    else
      return;
  }
  if (doubtful & ~spanning) return;
  if (fixed < 0)
    search->is_needed[let->number] = true;
  else
    note_slice(search, let, fixed, read->args[fixed]->as.value.integer);
}

static bool evaluates_all_operands(const Expr *expr, const void *context) {
  (void)context;
  return !is_reduction(expr) && expr->op != OP_SELECT && expr->op != OP_AND && expr->op != OP_OR;
}

static void note_reads(NeedSearch *search, const Expr *value, Levels doubtful) {
  ExprList nodes = walk_all(search->sizes->ir->arena, &value, 1, evaluates_all_operands, NULL);
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_READ) note_read(search, *node, doubtful);
    if (!is_reduction(*node) || search->reductions++ >= MOST_REDUCTIONS) continue;
    const Expr *index = reduction_index(*node);
    if (doubtful < index->uses) // else it hides a doubtful index
      note_reads(search, reduction_body(*node),
                 doubtful | (may_be_empty(search, index) ? index->uses : 0));
  }
}

const bool *find_wholly_needed(const Kernel *kernel, const Usage *usage, Rewrite *sizes) {
  int count = kernel->tensors.count;
  NeedSearch search = {sizes, NEW_ARRAY(sizes->ir->arena, bool, count),
                       .slices = NEW_ARRAY(sizes->ir->arena, SeenSlices, count)};
  for (int i = count; i-- > 0;) {
    const Tensor *reader = search.reader = kernel->tensors.items[i];
    search.is_needed[i] |= reader->kind != TENSOR_LET || usage[i].updated;
    if (!search.is_needed[i] || !reader->value ||
        (reader->kind == TENSOR_UPDATED && !is_integer(reader->condition, 1)))
      continue;
    Levels doubtful = 0;
    FOR_EACH (index, reader->indices)
      if (may_be_empty(&search, *index)) doubtful |= (*index)->uses;
    search.reductions = 0;
    note_reads(&search, reader->value, doubtful);
  }
  return search.is_needed;
}
