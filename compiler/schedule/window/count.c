#include "compiler/schedule/window/count.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/range.h"
#include "compiler/schedule/cost.h"
#include "compiler/schedule/window/interior.h"
#include "compiler/schedule/window/pieces.h"
#include "compiler/schedule/window/runs.h"
#include "compiler/stage/domain.h"

#include <math.h>
#include <string.h>

enum {
  OTHER_REGISTERS = 18,      // for places, addresses and tests
  PLACING_INSTRUCTIONS = 12, // for each row of a patch
  SKEWING_INSTRUCTIONS = 24,
  CONVERSION_SLOTS = 4, // of the half-rate lanes
};

// The interior gets its own code if that saves this share of a step's instructions.
static const double WORTH_A_VERSION = 0.05;

static const double LINES_IN_A_TURN = 1.5; // of L1

typedef struct {
  Work work;
  double half_rate; // instructions among those, such as logic, choices and comparisons
  double code, loaded_words;
  double trips[MAX_LEVELS]; // of the loop at each level
} WindowTally;

static bool is_address_arithmetic(const Expr *node) {
  return node->type == TYPE_I64 && op_info[node->op].form == FORM_ARITHMETIC &&
         node->op != OP_MODULO && node->op != OP_FLOOR_DIVIDE;
}

static double half_rate_slots(const Expr *node) {
  OpForm form = op_info[node->op].form;
  if (node->op == OP_CAST && type_is_float(node->args[0]->type) && !type_is_float(node->type))
    return CONVERSION_SLOTS;
  return works_on_pairs(node) || node->op == OP_CAST || node->op == OP_SELECT ||
         node->op == OP_MIN || node->op == OP_MAX || form == FORM_COMPARISON ||
         form == FORM_BITWISE;
}

// How often a node runs for each patch: the product of the loops that it stands in.
static double trips_of(const Patch *patch, const WindowTally *tally, const Expr *node) {
  double trips = 1;
  for (int level = patch->step->stage.rows.count; level < levels_above(node->needs); level++)
    trips *= fmax(tally->trips[level], 1);
  return trips;
}

static const Expr *lane_number(const Patch *patch) {
  for (int i = patch->step->stage.rows.count - 1; i > 0; i--) {
    const Expr *number = patch->numbers[patch->step->order[i]];
    if (number->range.high > number->range.low) return number;
  }
  return patch->numbers[patch->step->order[0]];
}

// The turns of L1 that a warp takes if its lanes are `stride` bytes apart, in rows of `lanes`.
static double turns_of_l1(double stride, int bytes, double lanes, bool is_boxed) {
  if (!stride) return 1;
  int64_t whole = (int64_t)fmin(ceil(stride), 1 << 20);
  double conflicts = (double)smaller(whole & -whole, LINE_BYTES) / 4;
  double lines = is_boxed ? 0 : fmin(stride, LINE_BYTES) / 4 + WARP / lanes - 1;
  return fmax(fmax(bytes / 4.0, 1), fmax(conflicts, lines / LINES_IN_A_TURN));
}

static double lanes_in_a_row(Ir *ir, const Patch *patch) {
  const Expr *lane = lane_number(patch);
  const Expr *row = patch->step->stage.rows.items[lane->as.number];
  return fmin(fmax(ceil(typical_extent(ir, row) / patch->shape.axes[row->as.number].points), 1),
              WARP);
}

static double lane_stride(Ir *ir, const Piece *piece, const Expr *lane) {
  double stride = 0;
  for (int d = 0; d < piece->tensor->rank; d++) {
    const Expr *subscript = piece->subscripts[d];
    double rate = stride_along(ir, &(Access){.offset = subscript}, lane);
    double span = (double)subscript->range.high - (double)subscript->range.low;
    if (rate) stride += d == piece->run_dimension ? fmin(rate, span / WARP) : LINE_BYTES;
  }
  return stride * type_info[piece->tensor->type].bytes;
}

static void count_pieces(const Pipeline *pipeline, const Patch *patch, WindowTally *tally) {
  FOR_EACH (item, patch->pieces) {
    const Piece *piece = *item;
    double trips = 1;
    for (int d = 0; d < piece->tensor->rank; d++)
      trips = fmax(trips, trips_of(patch, tally, piece->subscripts[d]));
    int width;
    piece_start(piece, &width);
    int bytes = width * type_info[piece->tensor->type].bytes;
    bool is_boxed = step_holding(pipeline, piece->tensor);
    double stride = lane_stride(pipeline->c->ir, piece, lane_number(patch));
    bool is_guarded = !is_boxed && !is_constant(piece_is_inside(pipeline->c->ir, piece));
    double instructions = (is_boxed ? 1 : 1.5) + (is_guarded ? 1 + bytes / 8.0 : 0);
    tally->work.instructions += trips * instructions;
    tally->code += instructions;
    tally->work.wavefronts +=
        trips * turns_of_l1(stride, bytes, lanes_in_a_row(pipeline->c->ir, patch), is_boxed);
    if (!is_boxed && stride) tally->loaded_words += trips * ceil(bytes / 4.0);
  }
}

static void count_store(Ir *ir, const Patch *patch, const Store *store, bool is_boxed, Work *work) {
  StoreRuns runs = find_runs(ir, patch, store);
  if (is_boxed) runs.alignment = VECTOR_BYTES, runs.is_skewed = false;
  int bytes = type_info[store->target->type].bytes, run_bytes = runs.length * bytes;
  int width = runs.is_skewed ? VECTOR_BYTES : (int)smaller(runs.alignment, run_bytes & -run_bytes);
  double count = (double)patch->points / runs.length;
  for (int row = 0; row < patch->step->stage.rows.count; row++)
    if (store->condition->uses & level_bit(row)) count /= patch->shape.axes[row].points;
  double accesses = count * run_bytes / width;
  double lanes = lanes_in_a_row(ir, patch);
  bool goes_in_pairs = run_bytes > VECTOR_BYTES && runs.alignment == VECTOR_BYTES &&
                       width == VECTOR_BYTES; // see tk::store_long
  work->instructions += accesses + 2 * count + (bytes < 4) * count * runs.length * 0.75;
  work->wavefronts += accesses * turns_of_l1(run_bytes, width, lanes, is_boxed);
  if (is_boxed) return;
  // L2 takes each line that a warp's store touches about as slowly as an update, however few of its
  // bytes are written. A row of lanes that is not aligned to lines touches one more.
  const Expr *row = patch->step->stage.rows.items[lane_number(patch)->as.number];
  bool straddles = runs.alignment < VECTOR_BYTES || known_zeros(index_end(row)) < 2;
  double stride = runs.row == NO_AXIS ? LINE_BYTES : fmin(run_bytes, LINE_BYTES);
  double lines = fmax(WARP * stride / LINE_BYTES, 1) + straddles * WARP / lanes;
  work->atomics += accesses * fmin(lines, WARP) / (1 + goes_in_pairs);
  if (!runs.is_skewed) return;
  // The lanes at each end of a row store some elements one by one.
  double singles = count * (VECTOR_BYTES - runs.alignment) / bytes * WARP / lanes;
  work->instructions += count * (SKEWING_INSTRUCTIONS + 3 * runs.length);
  work->wavefronts += 4 * count + singles;
  work->atomics += singles * 0.75;
}

static int registers_of_value(const Expr *node) {
  if (!node->count || node->op == OP_INDEX || node->type == TYPE_BOOL ||
      is_address_arithmetic(node))
    return 0;
  return 1 + (node->type == TYPE_F64);
}

// The most values that wait for a reader at once.
static int most_live(const Patch *patch) {
  int live = 0, most = 0;
  FOR_EACH (node, patch->nodes) {
    for (int i = 0; (*node)->op != OP_INDEX && i < (*node)->count; i++) {
      NodeUses *uses = uses_of_node(patch, (*node)->args[i]);
      if (++uses->seen == uses->count && uses->is_listed)
        live -= registers_of_value((*node)->args[i]);
    }
    live += registers_of_value(*node);
    most = (int)larger(most, live);
  }
  return most;
}

static void count_nodes(const Patch *patch, WindowTally *tally) {
  bool is_paired = false; // its reads then go into pairs as they are
  FOR_EACH (node, patch->nodes) {
    is_paired |= works_on_pairs(*node);
    if (!is_reduction(*node)) continue;
    const Expr *index = reduction_index(*node);
    tally->trips[index->as.number] =
        fmax(tally->trips[index->as.number], (double)index->range.high + 1);
  }
  FOR_EACH (node, patch->nodes) {
    const Expr *expr = *node;
    if (is_address_arithmetic(expr) || expr->op == OP_LOCAL) continue;
    double trips = trips_of(patch, tally, is_reduction(expr) ? reduction_body(expr) : expr);
    bool unpacks = expr->op == OP_READ && type_info[expr->as.tensor->type].bytes < 4 && !is_paired;
    Work own = {.instructions = unpacks || works_on_pairs(expr),
                .operations = 2 * works_on_pairs(expr)};
    if (!own.instructions) count_node(&own, expr, 1);
    tally->work.operations += trips * own.operations;
    tally->work.instructions += trips * own.instructions;
    tally->work.f64_instructions += trips * own.f64_instructions;
    tally->half_rate += trips * (unpacks ? 0.5 : half_rate_slots(expr));
    tally->code += own.instructions;
  }
}

static int count_registers(const Patch *patch, double loaded_words) {
  int totals = 0; // about half of them are among the live values at any time
  for (int i = 0; i < patch->step->stage.stores.count; i++)
    totals += patch->results[i].totals ? patch->results[i].value_count : 0;
  double ahead = fmin(loaded_words, WORDS_LOADED_AHEAD);
  return OTHER_REGISTERS + (int)fmax(most_live(patch) + totals / 2.0 + ahead / 3, ahead);
}

static PatchWork count_patch(const Pipeline *pipeline, const Patch *patch) {
  WindowTally tally = {0};
  count_nodes(patch, &tally);
  count_pieces(pipeline, patch, &tally);
  FOR_EACH (store, patch->step->stage.stores)
    if (store->mode == STORE_SET)
      count_store(pipeline->c->ir, patch, store, patch->step != last_step(pipeline), &tally.work);
  double placing = PLACING_INSTRUCTIONS * patch->step->stage.rows.count;
  // Later batches of loads mostly find their lines in L1.
  double batches = fmin(tally.loaded_words / WORDS_LOADED_AHEAD, 8);
  return (PatchWork){.operations = tally.work.operations,
                     .instructions = fmax(tally.work.instructions, 2 * tally.half_rate) + placing,
                     .f64_instructions = tally.work.f64_instructions,
                     .wavefronts = tally.work.wavefronts,
                     .round_trips = batches ? 0.8 + 0.2 * batches : 0,
                     .updates = tally.work.atomics,
                     .registers = count_registers(patch, tally.loaded_words),
                     .code = (int)tally.code};
}

static double mixed(double border, double interior, double share) {
  return border + (interior - border) * share;
}

static PatchWork count_versions(const Pipeline *pipeline, const PipelineStep *step,
                                const int *points) {
  PatchNumbers numbers = number_patches(pipeline->c->ir, step, patch_shape(step, points));
  Patch patch = make_patch(pipeline, step, points, numbers.all);
  PatchWork work = count_patch(pipeline, &patch);
  if (!memcmp(numbers.all, numbers.interior, sizeof numbers.all)) return work;
  patch = make_patch(pipeline, step, points, numbers.interior);
  PatchWork inside = count_patch(pipeline, &patch), both = work;
  both.instructions = mixed(work.instructions, inside.instructions, numbers.share);
  both.wavefronts = mixed(work.wavefronts, inside.wavefronts, numbers.share);
  both.round_trips = mixed(work.round_trips, inside.round_trips, numbers.share);
  double wanted = WORTH_A_VERSION + 0.01 * inside.code / INSTRUCTIONS_FOR_A_HUNDREDTH;
  both.is_versioned = both.instructions < (1 - wanted) * work.instructions ||
                      both.wavefronts < (1 - 3 * wanted) * work.wavefronts;
  return both.is_versioned ? both : work;
}

const PatchWork *count_patches(const Pipeline *pipeline, const int *points) {
  PatchWork *works = NEW_ARRAY(pipeline->c->arena, PatchWork, pipeline->steps.count);
  for (int i = 0; i < pipeline->steps.count; i++)
    works[i] = count_versions(pipeline, &pipeline->steps.items[i], points);
  return works;
}
