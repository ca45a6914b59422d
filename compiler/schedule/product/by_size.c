#include "compiler/schedule/product/by_size.h"

#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <math.h>

enum { MOST_SHAPES = 6, MOST_STEPS = 48, SHORTEST_STEP = 16 };

// Another shape takes a size only if it is faster there by more than the estimates' error.
static const double CLEAR_GAIN = 0.97;

// A kernel more to compile must gain this much at some size: a share of the time, and cycles.
static const double WORTHWHILE_GAIN = 0.94, WORTHWHILE_CYCLES = 4000;

// The likely counts of points along one side, in steps within which the count of tiles is the same.
typedef struct {
  int side, steps;
  int64_t step, ends[MOST_STEPS];
  const Expr *points;
} Counts;

static const Expr *points_of(Ir *ir, ExprList indices) {
  return point_count(ir, indices.items, indices.count);
}

// The share of its largest value that `count` is likely to exceed.
static double least_likely_share(const Product *p, const Expr *count) {
  ExprList nodes = walk(p->ir->arena, count);
  double share = 1;
  FOR_EACH (node, nodes) {
    if ((*node)->op != OP_SIZE) continue;
    Quantity size = p->c->facts->sizes[(*node)->as.number];
    share *= (double)size.likely_above / (double)larger(size.bounds.high, 1);
  }
  return share;
}

// False unless just one side varies, within bounds.
static bool find_counts(const Product *p, Counts *counts) {
  Ir *ir = p->ir;
  int side = is_constant(points_of(ir, p->sides[LEFT].indices)) ? RIGHT : LEFT;
  const Expr *points = points_of(ir, p->sides[side].indices);
  if (is_constant(points) || !is_known_at_launch(ir->arena, points) ||
      points->range.high >= INT32_MAX / 2 || side_axes(p, side).count != 1 ||
      !is_constant(points_of(ir, p->sides[!side].indices)) ||
      !is_constant(points_of(ir, p->batch)) || !is_constant(points_of(ir, p->depth)))
    return false;
  int64_t most = points->range.high,
          above = (int64_t)(least_likely_share(p, points) * (double)most);
  *counts = (Counts){side, .step = SHORTEST_STEP, .points = points};
  while (divide_up(most, counts->step) - above / counts->step > MOST_STEPS) counts->step *= 2;
  for (int64_t start = above / counts->step * counts->step; start < most; start += counts->step)
    counts->ends[counts->steps++] = smaller(start + counts->step, most);
  return counts->steps > 1;
}

typedef struct {
  const WgmmaShape *shapes[MOST_SHAPES];
  int count, owners[MOST_STEPS];
  double cycles[MOST_STEPS]; // with each step's owner
} Sharing;

// The largest size is the commonest, and keeps the shape that was chosen for it.
static bool gains_at(const Counts *counts, const Sharing *sharing, const SweptShape *swept,
                     int step) {
  return step < counts->steps - 1 && swept->cycles[step] < CLEAR_GAIN * sharing->cycles[step];
}

// By how much the shape would lessen the sum of the squares of each step's excess over the `least`.
static double gain_from(const Counts *counts, const Sharing *sharing, const double *least,
                        const SweptShape *swept) {
  double gain = 0;
  bool is_worthwhile = false;
  for (int i = 0; i < counts->steps; i++) {
    if (!gains_at(counts, sharing, swept, i)) continue;
    double now = sharing->cycles[i], then = swept->cycles[i];
    gain += pow(now / least[i] - 1, 2) - pow(then / least[i] - 1, 2);
    is_worthwhile |= then < WORTHWHILE_GAIN * now && then < now - WORTHWHILE_CYCLES;
  }
  return is_worthwhile ? gain : 0;
}

static Sharing share_steps(const Counts *counts, SweptShapes all) {
  Sharing sharing = {{&all.items[0].shape}, .count = 1};
  double least[MOST_STEPS];
  for (int i = 0; i < counts->steps; i++) {
    least[i] = sharing.cycles[i] = all.items[0].cycles[i];
    FOR_EACH (swept, all) least[i] = fmin(least[i], swept->cycles[i]);
  }
  while (sharing.count < MOST_SHAPES) {
    const SweptShape *best = NULL;
    double most = 0;
    FOR_EACH (swept, all) {
      double gain = gain_from(counts, &sharing, least, swept);
      if (gain > most) most = gain, best = swept;
    }
    if (!best) break;
    for (int i = 0; i < counts->steps; i++)
      if (gains_at(counts, &sharing, best, i))
        sharing.owners[i] = sharing.count, sharing.cycles[i] = best->cycles[i];
    sharing.shapes[sharing.count++] = &best->shape;
  }
  return sharing;
}

// 1 if there are more than `count` points, else 0.
static const Expr *exceeds(Ir *ir, const Counts *counts, int64_t count) {
  const Expr *excess = simple(ir, OP_MAX, shifted(ir, counts->points, -count), ir_integer(ir, 0));
  return simple(ir, OP_MIN, excess, ir_integer(ir, 1));
}

// The first step's owner takes all smaller sizes too.
static SizedShape sizes_of(Ir *ir, const Counts *counts, const Sharing *sharing, int owner) {
  const Expr *runs = ir_integer(ir, 0);
  Text words = {.arena = ir->arena};
  for (int first = 0, end = 1; end <= counts->steps; end++) {
    if (end < counts->steps && sharing->owners[end] == sharing->owners[first]) continue;
    if (sharing->owners[first] == owner) {
      int64_t before = first ? counts->ends[first - 1] : 0, last = counts->ends[end - 1];
      runs = plus(ir, runs, first ? exceeds(ir, counts, before) : ir_integer(ir, 1));
      runs = minus(ir, runs, exceeds(ir, counts, last));
      text_printf(&words, "%s%lld..%lld", words.length ? " or " : ", for ", (long long)before + 1,
                  (long long)last);
    }
    first = end;
  }
  if (!words.length) return (SizedShape){0};
  return (SizedShape){sharing->shapes[owner], runs, JOIN(ir->arena, text_string(&words), " rows"),
                      .takes_the_largest = owner == 0};
}

SizedShapes shapes_by_size(const Product *p, const WgmmaShape *likeliest) {
  SizedShapes shapes = {0};
  Counts counts;
  if (likeliest->is_sparse || !find_counts(p, &counts)) return shapes;
  SweptShapes all = sweep_wgmma_shapes(p, likeliest, counts.side, counts.ends, counts.steps);
  Sharing sharing = share_steps(&counts, all);
  for (int owner = 0; sharing.count > 1 && owner < sharing.count; owner++) {
    SizedShape sized = sizes_of(p->ir, &counts, &sharing, owner);
    if (sized.shape) PUSH(p->ir->arena, shapes, sized);
  }
  return shapes;
}
