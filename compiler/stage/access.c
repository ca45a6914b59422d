#include "compiler/stage/access.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "compiler/stage/scan.h"

#include <math.h>

enum {
  FAR = 4096,
  NEARBY = 3, // elements, between places that a float formula gives for neighbours
  DEEPEST_SUBSCRIPT = 6,
  HEAVY_SHARE = 12,
  UNROLLED_COST = 6000,
  LOOP_SIZE = 100,
  LOADED_BYTES = 384
};

double tensor_bytes(Ir *ir, const Tensor *tensor) {
  double bytes = type_info[tensor->type].bytes;
  for (int i = 0; i < tensor->rank; i++) bytes *= typical_value(ir, tensor->shape[i]);
  return bytes;
}

static double touched_elements(Ir *ir, const Tensor *tensor, const Expr *offset) {
  double points = 1, elements = 1;
  Levels counted = 0;
  ExprList nodes = walk_all(ir->arena, &offset, 1, outside_reductions, NULL);
  for (int i = 0; i < nodes.count; i++) {
    const Expr *index = nodes.items[i];
    if (index->op != OP_INDEX || index->uses & counted) continue;
    counted |= index->uses;
    points *= typical_extent(ir, index);
    // A range that starts somewhere else for each row reaches other elements for each.
    ExprList starts = index_low(index)->uses ? walk(ir->arena, index_low(index)) : (ExprList){0};
    FOR_EACH (node, starts) PUSH(ir->arena, nodes, *node);
  }
  for (int i = 0; i < tensor->rank; i++) elements *= typical_value(ir, tensor->shape[i]);
  return fmin(points, elements);
}

Access access_at(Ir *ir, const Tensor *tensor, const Expr *const *subscripts) {
  Access access = {tensor, .offset = tensor_offset(ir, tensor, subscripts),
                   .element_bytes = type_info[tensor->type].bytes};
  access.bytes = access.element_bytes * touched_elements(ir, tensor, access.offset);
  return access;
}

AccessList find_accesses(Ir *ir, const Stage *given) {
  Stage lowered = with_terms_for_scans(ir, given);
  lowered = with_terms_for_ragged_scans(ir, &lowered);
  const Stage *stage = &lowered;
  AccessList accesses = {0};
  FOR_EACH (store, stage->stores) {
    if (store->target && store->mode != STORE_TOTAL)
      PUSH(ir->arena, accesses, access_at(ir, store->target, store->subscripts));
  }
  ExprList roots = stage_roots(ir->arena, stage), reads = stage_reads(ir->arena, stage);
  ExprList shared = walk_all(ir->arena, roots.items, roots.count, is_shared_work, stage);
  ExprMap direct = {.arena = ir->arena};
  FOR_EACH (node, shared) map_put(&direct, *node, *node);
  FOR_EACH (read, reads) {
    Access access = access_at(ir, (*read)->as.tensor, (*read)->args);
    access.read = *read;
    access.in_loop = !map_get(&direct, *read);
    PUSH(ir->arena, accesses, access);
  }
  Access *heaviest = accesses.items;
  FOR_EACH (access, accesses)
    if (access->bytes > heaviest->bytes) heaviest = access;
  if (!heaviest) return accesses;
  Access first = *heaviest;
  *heaviest = accesses.items[0];
  accesses.items[0] = first;
  FOR_EACH (access, accesses) access->heavy = access->bytes * HEAVY_SHARE >= first.bytes;
  return accesses;
}

// The bytes of the sectors that an access touches, which are more than its own if it skips
// elements.
static double sector_bytes(Ir *ir, const Access *access) {
  ExprList nodes = walk_all(ir->arena, &access->offset, 1, outside_reductions, NULL);
  double gap = SECTOR_BYTES / (double)access->element_bytes;
  FOR_EACH (node, nodes) {
    if ((*node)->op == OP_INDEX) gap = fmin(gap, fmax(stride_along(ir, access, *node), 1));
  }
  return access->bytes * gap;
}

// Of the part of its tensor that leading subscripts fix for the whole launch, such as one layer's.
static double slice_bytes(Ir *ir, const Access *access) {
  double bytes = tensor_bytes(ir, access->tensor);
  const Expr *read = access->read;
  for (int d = 0; read && d + 2 < read->count && !read->args[d]->needs; d++)
    if (is_constant(access->tensor->shape[d]))
      bytes /= fmax((double)access->tensor->shape[d]->range.high, 1);
  return bytes;
}

FootprintList find_footprints(Ir *ir, AccessList accesses) {
  FootprintList footprints = {0};
  FOR_EACH (access, accesses) {
    Footprint *own = NULL;
    FOR_EACH (other, footprints)
      if (other->tensor == access->tensor) own = other;
    if (!own) PUSH(ir->arena, footprints, (Footprint){access->tensor, 0});
    if (!own) own = &footprints.items[footprints.count - 1];
    double bytes = fmin(sector_bytes(ir, access), slice_bytes(ir, access));
    own->bytes = fmin(own->bytes + bytes, tensor_bytes(ir, access->tensor));
  }
  return footprints;
}

static double rate_of(Ir *ir, const Access *access, const Expr *expr, const Expr *index, int depth);

// Whether an integer follows `index` through floats and no data, as where an image is resampled.
static bool is_resampled(Ir *ir, const Expr *expr, const Expr *index) {
  bool has_floats = false;
  ExprList nodes = walk(ir->arena, expr);
  FOR_EACH (node, nodes) {
    if (!((*node)->uses & index->uses)) continue;
    if ((*node)->op == OP_READ || (*node)->type == TYPE_U32 || is_reduction(*node)) return false;
    has_floats |= type_is_float((*node)->type);
  }
  return has_floats;
}

static double atom_rate(Ir *ir, const Access *access, const Expr *atom, const Expr *index,
                        int depth) {
  if (atom->op == OP_INDEX) return atom == index;
  if (depth > DEEPEST_SUBSCRIPT || atom->op == OP_READ || is_reduction(atom)) return FAR;
  double rate = 0;
  for (int i = atom->op == OP_SELECT; i < atom->count; i++)
    rate = fmax(rate, rate_of(ir, access, atom->args[i], index, depth + 1));
  if (atom->op == OP_MULTIPLY) return rate * FAR;
  if (atom->op != OP_FLOOR_DIVIDE) return rate;
  return rate / (is_constant(atom->args[1]) ? fabs((double)atom->args[1]->as.value.integer) : FAR);
}

// Of the digits of a joined index only the fastest counts, which is the one that is not divided.
static double rate_of(Ir *ir, const Access *access, const Expr *expr, const Expr *index,
                      int depth) {
  if (!(expr->uses & index->uses)) return 0;
  if (expr->type != TYPE_I64) return access->read && is_resampled(ir, expr, index) ? NEARBY : FAR;
  Linear sum = linear_of(expr);
  double fast = 0, slow = 0;
  for (int i = 0; i < sum.count; i++) {
    if (!(sum.terms[i].atom->uses & index->uses)) continue;
    double rate = atom_rate(ir, access, sum.terms[i].atom, index, depth);
    *(rate < 1 ? &slow : &fast) += rate * fabs((double)sum.terms[i].factor);
  }
  return fast ? fast : slow;
}

double stride_along(Ir *ir, const Access *access, const Expr *index) {
  return rate_of(ir, access, access->offset, index, 0);
}

double steps_at_one_place(Ir *ir, const Access *access, const Expr *index) {
  Linear sum = linear_of(access->offset);
  double fastest = 0;
  for (int i = 0; i < sum.count; i++)
    if (sum.terms[i].atom->uses & index->uses)
      fastest = fmax(fastest, atom_rate(ir, access, sum.terms[i].atom, index, 0));
  return fastest && fastest < 1 ? 1 / fastest : 1;
}

bool lies_along(Ir *ir, const Access *access, const Expr *index) {
  double stride = stride_along(ir, access, index);
  return stride > 0 && stride <= 1;
}

int full_vector(Ir *ir, AccessList accesses, ExprList run) {
  double widest = 0;
  FOR_EACH (access, accesses) {
    double stride = stride_along(ir, access, run.items[run.count - 1]);
    if (access->heavy && stride <= 1 && !access->in_loop)
      widest = fmax(widest, stride * access->element_bytes);
  }
  return widest ? power_of_two_for(VECTOR_BYTES / widest, 2 * VECTOR_BYTES) : 1;
}

// A joined index keeps its digits, whose extents then count as well.
int start_alignment(Ir *ir, const Access *access, ExprList run) {
  Rewrite at_start = {ir, .done.arena = ir->arena};
  FOR_EACH (index, run) at_start.images[(*index)->as.number] = index_low(*index);
  const Expr *start = rewrite(&at_start, access->offset), *inner = run.items[run.count - 1];
  Linear sum = linear_of(access->offset);
  // A read that is off by a constant is served by an aligned window.
  if (access->read && linear_factor(&sum, inner) > 0 && !access->tensor->buffer->strides)
    start = shifted(ir, start, -linear_of(start).constant);
  if (linear_factor(&sum, inner) < 0) start = shifted(ir, start, 1);
  int64_t zeros = smaller(known_zeros(start), 8);
  for (int i = 0; i < sum.count; i++) {
    const Expr *atom = sum.terms[i].atom;
    if (atom->op == OP_MODULO && atom->uses & inner->uses)
      zeros = smaller(zeros, known_zeros(atom->args[1]));
  }
  return access->element_bytes << zeros;
}

int aligned_vector(Ir *ir, AccessList accesses, ExprList run) {
  int vector = full_vector(ir, accesses, run);
  FOR_EACH (access, accesses) {
    double stride = stride_along(ir, access, run.items[run.count - 1]);
    if (!access->heavy || !stride || stride > 1 || access->in_loop) continue;
    int bytes = (int)smaller(start_alignment(ir, access, run), access->tensor->buffer->alignment);
    if (bytes < VECTOR_BYTES)
      vector = power_of_two_for(bytes / stride / access->element_bytes, vector);
  }
  return vector;
}

double bytes_read_along(Ir *ir, AccessList accesses, const Expr *index) {
  double bytes = 0;
  FOR_EACH (access, accesses) {
    bool counts = access->read && access->heavy;
    for (const Access *other = accesses.items; counts && other < access; other++)
      counts = !other->read || !other->heavy || other->tensor != access->tensor;
    if (counts) bytes += fmin(stride_along(ir, access, index), 1) * access->element_bytes;
  }
  return bytes;
}

int points_in_registers(Ir *ir, AccessList accesses, const Expr *index, int wanted) {
  double bytes = 0;
  FOR_EACH (access, accesses) {
    if (access->read && !access->in_loop)
      bytes += fmin(stride_along(ir, access, index), 1) * access->element_bytes;
  }
  while (wanted > 1 && bytes * wanted > LOADED_BYTES) wanted /= 2;
  return wanted;
}

int operation_size(const Expr *node) {
  bool divides = node->op == OP_FLOOR_DIVIDE || node->op == OP_MODULO;
  if (divides && !is_constant(node->args[1])) return LOOP_SIZE;
  return op_info[node->op].cost * (node->type == TYPE_F64 ? 3 : 1);
}

// About how many instructions the node adds to the code of each point.
static int code_size(const Stage *stage, const Expr *node) {
  if (is_reduction(node) && !is_row_reduction(stage, node)) {
    // The CUDA compiler unrolls a loop over a run-time size further.
    const Expr *end = index_end(reduction_index(node));
    return is_constant(end) || end->needs ? LOOP_SIZE : 5 * LOOP_SIZE;
  }
  bool divides_sizes = (node->op == OP_FLOOR_DIVIDE || node->op == OP_MODULO) && !node->needs;
  return divides_sizes ? op_info[node->op].cost : operation_size(node);
}

int affordable_points(Arena *arena, const Stage *stage, int wanted) {
  ExprList nodes = stage_nodes(arena, stage);
  int64_t cost = 1;
  FOR_EACH (node, nodes) cost += code_size(stage, *node);
  while (wanted > 1 && cost * wanted > UNROLLED_COST) wanted /= 2;
  return wanted;
}

int power_of_two_for(double value, int limit) {
  int power = 1;
  while (power < value && power <= limit / 2) power *= 2;
  return power;
}
