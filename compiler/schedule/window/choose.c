#include "compiler/schedule/window/choose.h"

#include "compiler/ir/range.h"
#include "compiler/stage/domain.h"

#include <math.h>
#include <string.h>

enum {
  MOST_VARIANTS = 8,
  EFFORT_FOR_A_CHOICE = 150000, // after which no patch grows
  LONGEST_PATCH = 16,           // along one row
  MOST_POINTS = 128,
  MOST_INSTANCES = 24000, // of a step's nodes, before equal ones are merged
  MOST_CODE = 2600,       // instructions in one version of one step
  MOST_REGISTERS = 168,
  SMALL_EXTENT = 64,             // of a row that is worth a patch which divides it
  MOST_TERMS_OF_A_THREAD = 2048, // that it adds to one total
  BLOCKS_FOR_TOTALS = 24,        // for each multiprocessor
};

// A larger patch must be estimated to take less than this share of the time.
static const double WORTH_GROWING = 0.99;

typedef struct {
  const Pipeline *pipeline;
  const PipelineStep *last;
  WindowTraffic traffic;
  int inner;      // the place in the last step's order of the row that lanes lie along
  Levels sliding; // rows along which points share what they read
  Levels growing; // rows along which a patch may grow
  WindowVariants tried;
  int64_t most_effort;
} Chooser;

static int row_count(const Chooser *ch) { return ch->last->stage.rows.count; }

static double extent_of(const Chooser *ch, int row) {
  return fmax(typical_extent(ch->pipeline->c->ir, ch->last->stage.rows.items[row]), 1);
}

static Levels sliding_rows(const Chooser *ch) {
  Levels rows = 0;
  FOR_EACH (step, ch->pipeline->steps)
    for (int row = 0; row < step->stage.rows.count; row++)
      if (step->halos[row].high > step->halos[row].low) rows |= level_bit(step->halos[row].follows);
  FOR_EACH (reach, ch->traffic.reaches)
    for (int d = 0; d < reach->tensor->rank; d++) {
      Slide hull = reach->hull[d];
      if (hull.axis == NO_AXIS || (hull.high == hull.low && fabs(hull.scale) >= 1)) continue;
      int follows = ch->pipeline->steps.items[reach->step].halos[hull.axis].follows;
      if (follows != NO_AXIS) rows |= level_bit(follows);
    }
  return rows;
}

// Up to `most`, and so that the last tile of a short row is not mostly empty.
static int even_share(double patches, int most) {
  return patches >= 8 * most ? most : (int)ceil(patches / ceil(patches / most));
}

// Lanes lie along the fastest row. Rows that slide share the rest evenly, and others take what is
// left.
static void shape_tile(const Chooser *ch, WindowTiling *tiling, int lanes, int patches) {
  double counts[MOST_AXES];
  int first = -1; // the place in the order of the fastest row with several patches
  Levels outer = 0;
  for (int i = row_count(ch) - 1; i >= 0; i--) {
    int row = ch->last->order[i];
    counts[row] = ceil(extent_of(ch, row) / tiling->points[row]);
    tiling->patches[row] = 1;
    if (first >= 0 && counts[row] > 1) outer |= ch->sliding & level_bit(row);
    if (first < 0 && counts[row] > 1) first = i;
  }
  for (int pass = 0; pass < 2; pass++)
    for (int i = first; i >= 0; i--) {
      int row = ch->last->order[i], sharing = __builtin_popcountll(outer), most = patches;
      if ((i == first || ch->sliding & level_bit(row)) == pass) continue;
      if (sharing && i == first) most = lanes;
      if (sharing > 1 && i != first) most = power_of_two_for(pow(patches, 1.0 / sharing), patches);
      tiling->patches[row] = even_share(counts[row], most);
      patches /= tiling->patches[row];
      outer &= ~level_bit(row);
    }
}

static int turns_for_totals(const Chooser *ch, const WindowTiling *tiling) {
  const Pipeline *pipeline = ch->pipeline;
  double tiles = 1, summed = 1, terms = 1;
  for (int row = 0; row < row_count(ch); row++) {
    double along = ceil(extent_of(ch, row) / tiling->points[row] / tiling->patches[row]);
    tiles *= along;
    if (!(pipeline->kept & level_bit(row))) summed *= along, terms *= tiling->points[row];
  }
  double wanted = tiles / BLOCKS_FOR_TOTALS / pipeline->c->facts->target.multiprocessors;
  return even_share(summed, (int)fmin(ceil(wanted), MOST_TERMS_OF_A_THREAD / terms));
}

// A variant's time, with a little for the time that its code takes to compile.
static double weight_of(WindowVariant variant) {
  return variant.cost.microseconds * (1 + 0.01 * variant.code / INSTRUCTIONS_FOR_A_HUNDREDTH);
}

static bool has_been_tried(const Chooser *ch, const WindowTiling *tiling) {
  FOR_EACH (variant, ch->tried)
    if (!memcmp(&variant->tiling, tiling, sizeof *tiling)) return true;
  return false;
}

static bool is_affordable(const Chooser *ch, const int *points) {
  int64_t instances = 0;
  FOR_EACH (step, ch->pipeline->steps) {
    PatchShape shape = patch_shape(step, points);
    int64_t count = 1;
    for (int row = 0; row < step->stage.rows.count; row++) count *= shape.axes[row].points;
    if (count > MOST_POINTS || count * step->nodes.count > MOST_INSTANCES) return false;
    instances += count * step->nodes.count;
  }
  return instances <= INT64_C(2) * MOST_INSTANCES;
}

// The likeliest come first. The last few leave threads for the halos of earlier steps.
static const struct {
  int lanes, patches;
} tiles[] = {{32, 128}, {64, 256}, {32, 256}, {16, 128}, {16, 256}, {8, 128},
             {32, 64},  {8, 32},   {32, 224}, {16, 208}, {32, 448}};
enum { TILES_FOR_STEPS = 3 };

static bool is_better_tile(WindowVariant later, WindowVariant earlier) {
  return later.cost.microseconds < WORTH_GROWING * earlier.cost.microseconds;
}

// The best tile for patches of `points`; its time is infinite if there is none.
static WindowVariant try_patch(Chooser *ch, const int *points) {
  WindowVariant best = {.cost.microseconds = INFINITY};
  FOR_EACH (variant, ch->tried)
    if (!memcmp(variant->tiling.points, points, sizeof variant->tiling.points) &&
        is_better_tile(*variant, best))
      best = *variant;
  if (best.code || !is_affordable(ch, points)) return best;
  const PatchWork *works = count_patches(ch->pipeline, points);
  WindowTiling tiling = {.turns = 1, .streams = !ch->sliding};
  int code = 0;
  memcpy(tiling.points, points, sizeof tiling.points);
  for (int i = 0; i < ch->pipeline->steps.count; i++) {
    if (works[i].code > MOST_CODE || works[i].registers > MOST_REGISTERS) return best;
    tiling.registers = (int)larger(tiling.registers, works[i].registers);
    code += works[i].code * (1 + works[i].is_versioned);
    tiling.versioned |= (unsigned)works[i].is_versioned << i;
  }
  for (int i = 0; i < COUNT_OF(tiles) - (ch->pipeline->steps.count > 1 ? 0 : TILES_FOR_STEPS);
       i++) {
    shape_tile(ch, &tiling, tiles[i].lanes, tiles[i].patches);
    if (ch->pipeline->has_totals) tiling.turns = turns_for_totals(ch, &tiling);
    if (has_been_tried(ch, &tiling)) continue;
    WindowVariant variant = {tiling, window_cost(ch->pipeline, &ch->traffic, works, &tiling), code};
    if (isfinite(variant.cost.microseconds)) PUSH(ch->pipeline->c->arena, ch->tried, variant);
    if (is_better_tile(variant, best)) best = variant;
  }
  return best;
}

// Whether a patch with `from` points along a row may grow to `size`.
static bool is_usual_size(const Chooser *ch, int row, int from, int size) {
  const Expr *extent = index_end(ch->last->stage.rows.items[row]);
  bool is_inner = row == ch->last->order[ch->inner];
  if (size / 2 >= extent->range.high) return false;
  if (size == 2 * from) return true;
  // Lanes that are three vectors apart meet in no bank.
  if (is_inner && size == 3 * from && size != 6 && ch->sliding == level_bit(row) &&
      extent->range.high > SMALL_EXTENT)
    return true;
  return size < larger(2 * from, 4) && is_constant(extent) && extent->range.high <= SMALL_EXTENT &&
         (is_inner ? extent->range.high == size
                   : extent->range.high % size == 0 && extent->range.high % 8);
}

static void try_resizing(Chooser *ch, const int *from, int row, int size, WindowVariant *best) {
  int points[MOST_AXES];
  memcpy(points, from, sizeof points);
  points[row] = size;
  WindowVariant other = try_patch(ch, points);
  if (weight_of(other) < weight_of(*best)) *best = other;
}

static WindowVariant best_growth(Chooser *ch, WindowVariant from) {
  const int *points = from.tiling.points;
  // About half of a version's code, at least, grows with the patch.
  int code = from.code / (ch->pipeline->steps.count + __builtin_popcount(from.tiling.versioned));
  WindowVariant best = {.cost.microseconds = INFINITY};
  for (int row = 0; row < row_count(ch); row++)
    for (int size = points[row] + 1; size <= smaller(3 * points[row], LONGEST_PATCH); size++)
      if (ch->growing & level_bit(row) && is_usual_size(ch, row, points[row], size) &&
          code * (size + points[row]) / 2 / points[row] <= MOST_CODE)
        try_resizing(ch, points, row, size, &best);
  return best;
}

// Whether points along `row` share a window, as the filters of a convolution do.
static bool is_broadcast_along(const Chooser *ch, int row) {
  FOR_EACH (reach, ch->traffic.reaches) {
    bool slides = reach->reads > SHORT_AXIS, uses_row = false;
    for (int d = 0; d < reach->tensor->rank; d++) {
      slides |= reach->hull[d].axis != NO_AXIS && reach->hull[d].high > reach->hull[d].low;
      uses_row |= reach->hull[d].axis == row;
    }
    if (slides && !uses_row && &ch->pipeline->steps.items[reach->step] == ch->last) return true;
  }
  return false;
}

// A patch takes whole periods of each short `%`, so that tests of parity fold.
static void take_whole_periods(const Chooser *ch, int *points) {
  const PipelineStep *last = ch->last;
  FOR_EACH (node, last->nodes) {
    const Expr *expr = *node;
    if (expr->op != OP_MODULO || !range_within(expr->args[1]->range, 2, SHORT_AXIS) ||
        __builtin_popcountll(expr->uses & stage_row_levels(&last->stage)) != 1)
      continue;
    int own = __builtin_ctzll(expr->uses), period = (int)expr->args[1]->range.high;
    if (points[own] % period && points[own] * period <= LONGEST_PATCH &&
        extent_of(ch, own) > SHORT_AXIS)
      points[own] *= period;
  }
}

// A short last row is taken whole, and the next has a vector of 32-bit words.
static void start_patch(Chooser *ch, int *points) {
  const PipelineStep *last = ch->last;
  for (int row = 0; row < MOST_AXES; row++) points[row] = 1;
  ch->inner = row_count(ch) - 1;
  const Expr *extent = index_end(last->stage.rows.items[last->order[ch->inner]]);
  if (ch->inner && is_constant(extent) && extent->range.high <= SHORT_AXIS)
    points[last->order[ch->inner--]] = (int)extent->range.high;
  int row = last->order[ch->inner];
  points[row] = power_of_two_for(extent_of(ch, row),
                                 last->stage.stores.items[0].value->type == TYPE_F64 ? 2 : 4);
  take_whole_periods(ch, points);
  ch->growing = ch->sliding | level_bit(row);
  bool has_whole_row = false;
  for (int own = 0; own < row_count(ch); own++) {
    if (own == row || !is_broadcast_along(ch, own)) continue;
    ch->growing |= level_bit(own);
    // With nothing that slides, all the sharing is along this row, and a whole one folds its
    // ranges.
    if (!ch->sliding && extent_of(ch, own) <= LONGEST_PATCH && points[own] == 1 && !has_whole_row)
      points[own] = (int)extent_of(ch, own), has_whole_row = true;
  }
  if (ch->inner && ch->growing == level_bit(row))
    ch->growing |= level_bit(last->order[ch->inner - 1]);
}

static bool is_at_the_limit(const Chooser *ch, WindowVariant variant) {
  double least = ch->traffic.memory_bytes / ch->pipeline->c->facts->target.memory_rate;
  return WORTH_GROWING * variant.cost.microseconds < LAUNCH_MICROSECONDS + least;
}

static WindowVariant climb_from(Chooser *ch, const int *points) {
  WindowVariant best = try_patch(ch, points);
  while (isfinite(best.cost.microseconds) && ch->pipeline->c->ir->effort < ch->most_effort &&
         !is_hurried(ch->pipeline->c->ir) && !is_at_the_limit(ch, best)) {
    WindowVariant grown = best_growth(ch, best);
    if (weight_of(grown) >= WORTH_GROWING * weight_of(best)) break;
    best = grown;
  }
  return best;
}

// The most points, up to `most`, whose vectors suit every row that the lanes lie along.
static int aligned_points(const Chooser *ch, int most) {
  int row = ch->last->order[ch->inner];
  int64_t zeros = index_end(ch->last->stage.rows.items[row])->zeros;
  FOR_EACH (reach, ch->traffic.reaches)
    for (int d = 0; d < reach->tensor->rank; d++) {
      if (reach->hull[d].axis != row) continue;
      zeros = smaller(zeros, reach->tensor->shape[d]->zeros);
      if (fabs(reach->hull[d].scale) >= SHORT_AXIS) most = 1; // one point's taps fill a vector
    }
  return (int)smaller(most, 1 << smaller(zeros, 4));
}

// The best of the rest, with at most two tiles for each patch.
static WindowVariants list_variants(Chooser *ch, WindowVariant best) {
  WindowVariants variants = {0};
  while (isfinite(best.cost.microseconds) && variants.count < MOST_VARIANTS) {
    PUSH(ch->pipeline->c->arena, variants, best);
    best.cost.microseconds = INFINITY;
    FOR_EACH (other, ch->tried) {
      int alike = 0;
      FOR_EACH (listed, variants)
        alike += !memcmp(listed->tiling.points, other->tiling.points, sizeof other->tiling.points) +
                 !memcmp(&listed->tiling, &other->tiling, sizeof other->tiling);
      if (alike < 2 && other->cost.microseconds < best.cost.microseconds) best = *other;
    }
  }
  return variants;
}

WindowVariants choose_tilings(const Pipeline *pipeline, const Stage *stage) {
  Chooser ch = {pipeline, last_step(pipeline), .traffic = find_window_traffic(pipeline, stage)};
  ch.sliding = sliding_rows(&ch);
  ch.most_effort = pipeline->c->ir->effort + EFFORT_FOR_A_CHOICE;
  int points[MOST_AXES];
  start_patch(&ch, points);
  WindowVariant best = climb_from(&ch, points);
  // Narrower patches suit rows that give no whole vectors, and work too small to fill the GPU.
  int *inner = &points[ch.last->order[ch.inner]];
  bool is_small = best.cost.blocks < pipeline->c->facts->target.multiprocessors;
  int narrowest = is_small ? 1 : aligned_points(&ch, *inner);
  if (narrowest < *inner && !is_hurried(pipeline->c->ir)) {
    *inner = narrowest;
    ch.most_effort += EFFORT_FOR_A_CHOICE / 2;
    WindowVariant narrow = climb_from(&ch, points);
    if (weight_of(narrow) < weight_of(best)) best = narrow;
  }
  return list_variants(&ch, best);
}
