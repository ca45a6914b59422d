#include "compiler/schedule/loop/lanes.h"

#include "compiler/schedule/loop/dealing.h"
#include "compiler/stage/domain.h"

#include <math.h>

enum { BANKS = 32, BANK_BYTES = 4, DEEPEST = 8, LARGEST_DATUM = 1021 };

// One lane of the first warp, in its first slot.
typedef struct {
  const Team *team;
  const Expr *dealt;
  double place; // along that index
  double part;  // among those of the block
} Lane;

static Lane lane_at(const Team *team, const Visit *visit, int number) {
  int stride = member_stride(team), members = team->is.members;
  int own_team = number / (members * stride) * stride + number % stride;
  int run = visit->dealt ? dealt_run(team, visit->dealt) : 0;
  return (Lane){team, visit->dealt, number / stride % members * run, own_team * team->is.parts};
}

static double value_of_leaf(const Lane *lane, const Expr *leaf) {
  const Nest *nest = lane->team->nest;
  if (leaf->op == OP_GIVEN)
    return nest->axes.count && leaf == nest->axes.items[nest->axes.count - 1] ? lane->part : 0;
  return leaf->op == OP_CONSTANT ? (double)leaf->as.value.integer
         : leaf->op == OP_SIZE   ? typical_size(leaf)
                                 : 0;
}

// Data, and any operation that is not plain, scatter the lanes whose operands differ.
static double value_of(const Lane *lane, const Expr *expr, int depth) {
  if (!expr->count) return value_of_leaf(lane, expr);
  if (depth == DEEPEST || is_reduction(expr)) return 0;
  if (expr->op == OP_INDEX)
    return value_of(lane, index_low(expr), depth + 1) + (expr == lane->dealt ? lane->place : 0);
  double a = value_of(lane, expr->args[0], depth + 1);
  double b = expr->count > 1 ? value_of(lane, expr->args[1], depth + 1) : 0;
  switch (expr->op) {
  case OP_CAST: return a;
  case OP_NEGATE: return -a;
  case OP_ADD: return a + b;
  case OP_SUBTRACT: return a - b;
  case OP_MULTIPLY: return a * b;
  case OP_FLOOR_DIVIDE: return b ? floor(a / b) : 0;
  case OP_MODULO: return b ? a - b * floor(a / b) : 0;
  case OP_MIN: return fmin(a, b);
  case OP_MAX: return fmax(a, b);
  case OP_SELECT: return b;
  default:
    for (int i = 2; i < expr->count; i++) b = 5 * b + value_of(lane, expr->args[i], depth + 1);
    return fmod(fabs(37 * a + 11 * b), LARGEST_DATUM);
  }
}

// Gives how many differ, and moves those to the front.
static int keep_distinct(double *units, double size) {
  int count = 0;
  for (int lane = 0; lane < WARP; lane++) {
    units[count] = floor(units[lane] / size);
    int first = 0;
    while (first < count && units[first] != units[count]) first++;
    count += first == count;
  }
  for (int lane = count; lane < WARP; lane++) units[lane] = units[0];
  return count;
}

LaneSpread spread_in_memory(const Team *team, const Visit *visit) {
  const Tensor *tensor = visit->node->as.tensor;
  double places[WARP] = {0};
  for (int d = 0; d < tensor->rank; d++) {
    double extent = typical_value(team->nest->c->ir, tensor->shape[d]);
    for (int number = 0; number < WARP; number++) {
      Lane lane = lane_at(team, visit, number);
      places[number] = places[number] * extent + value_of(&lane, visit->node->args[d], 0);
    }
  }
  int sectors = keep_distinct(places, (double)SECTOR_BYTES / type_info[tensor->type].bytes);
  return (LaneSpread){keep_distinct(places, (double)LINE_BYTES / SECTOR_BYTES), sectors};
}

double turns_of_banks(const Team *team, const Visit *visit, int vector) {
  const State *state = state_of(team->nest, visit->node->as.tensor);
  int words = vector * type_info[visit->node->type].bytes / BANK_BYTES;
  if (words < 1 || team->is.members == 1) return fmax(words, 1);
  double places[WARP];
  for (int number = 0; number < WARP; number++) {
    Lane lane = lane_at(team, visit, number);
    places[number] = lane.part * shared_place(team, state)->pitch;
    for (int d = 0; d < state->tensor->rank; d++)
      if (is_own_dimension(state, d))
        places[number] += shared_stride(team, state, d) * value_of(&lane, visit->node->args[d], 0);
  }
  int count = keep_distinct(places, vector), waiting[BANKS] = {0}, most = 1;
  for (int i = 0; i < count; i++) {
    int *bank = &waiting[(int)fmod(fabs(places[i]) * words, BANKS)];
    if (++*bank > most) most = *bank;
  }
  return fmax(most, words / 2.0);
}
