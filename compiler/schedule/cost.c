#include "compiler/schedule/cost.h"

#include "compiler/stage/domain.h"

#include <math.h>

// These are fitted to the benchmark's timings on Hopper.
static const double ROUND_TRIP_MICROSECONDS = 0.7;
static const double L2_BYTES_A_CYCLE = 26;    // for each multiprocessor, while all are busy
static const double PORT_BYTES_A_CYCLE = 56;  // that one multiprocessor can take from L2
static const double CYCLES_FOR_AN_ATOMIC = 5; // likewise, while all are busy
static const double ISSUE_SHARE = 0.95;       // of the lanes' cycles that real code fills
static const double WARPS_TO_HIDE_LATENCY = 10;

// Scratch this much smaller than L2 is still there when the next launch reads it.
static const double CACHED_SHARE_OF_L2 = 0.3;

static double time_of_arithmetic(const Target *target, const Work *work, double resident_warps) {
  double hidden = fmin(resident_warps / WARPS_TO_HIDE_LATENCY, 1);
  return fmax(work->instructions / target->lanes / ISSUE_SHARE / hidden,
              work->f64_instructions / target->f64_lanes);
}

Cost cost_of(const Target *target, const Work *work) {
  double blocks = fmax(work->blocks, 1), most_blocks = ceil(blocks / target->multiprocessors);
  double resident = fmin(most_blocks, fmax(work->resident_blocks, 1));
  double share = most_blocks / blocks / target->megahertz; // of cycles, as the busiest one's time
  double all = 1 / target->megahertz / target->multiprocessors;
  double limits[] = {
      work->memory_bytes / target->memory_rate,
      work->l2_bytes * fmax(all / L2_BYTES_A_CYCLE, share / PORT_BYTES_A_CYCLE),
      work->atomics * all * CYCLES_FOR_AN_ATOMIC,
      work->wavefronts * share,
      time_of_arithmetic(target, work, resident * ceil(work->threads / (double)WARP)) * share,
      work->mma_operations ? work->mma_operations / target->mma_rate / work->mma_efficiency * share
                           : 0,
      ceil(most_blocks / resident) * work->round_trips * ROUND_TRIP_MICROSECONDS,
  };
  // Units overlap imperfectly, so one that is nearly the slowest still adds a little.
  double norm = 0;
  for (int i = 0; i < COUNT_OF(limits); i++) norm += pow(limits[i], 4);
  return (Cost){LAUNCH_MICROSECONDS + pow(norm, 0.25), work->operations + work->mma_operations,
                work->memory_bytes, work->mma_operations > 0, blocks};
}

static double instructions_of(const Expr *expr) {
  double cost = op_info[expr->op].cost;
  if (op_info[expr->op].form != FORM_SPECIAL && expr->as.approximate) return cost / 3;
  if (expr->op == OP_DIVIDE && expr->args[1]->uses == expr->uses) return 1.5 * cost;
  bool divides = expr->op == OP_FLOOR_DIVIDE || expr->op == OP_MODULO;
  return divides && !is_constant(expr->args[1]) ? 6 * cost : cost;
}

void count_node(Work *work, const Expr *expr, double runs) {
  if (!expr->count || expr->op == OP_INDEX || expr->op == OP_READ) return;
  bool is_f64 = expr->type == TYPE_F64;
  double instructions =
      runs * instructions_of(expr) * (is_f64 && op_info[expr->op].cost > 4 ? 2 : 1);
  work->operations += runs * (expr->op == OP_FMA ? 2 : 1);
  work->instructions += instructions;
  if (is_f64) work->f64_instructions += instructions;
}

void count_expressions(Arena *arena, Work *work, ExprList roots, double runs) {
  ExprList nodes = walk_all(arena, roots.items, roots.count, outside_reductions, NULL);
  FOR_EACH (node, nodes)
    if (!is_reduction(*node) && (*node)->uses && (*node)->type != TYPE_I64)
      count_node(work, *node, runs);
}

static double share_from_memory(const Target *target, double scratch_bytes) {
  return scratch_bytes <= CACHED_SHARE_OF_L2 * target->l2_bytes ? 0.4 : 1;
}

void count_footprints(const Compilation *c, Work *work, AccessList accesses) {
  FootprintList footprints = find_footprints(c->ir, accesses);
  FOR_EACH (footprint, footprints) {
    bool is_scratch = footprint->tensor->buffer->parameter < 0;
    work->memory_bytes += footprint->bytes *
                          (is_scratch ? share_from_memory(&c->facts->target, footprint->bytes) : 1);
  }
}

double round_trip_time(const Target *target, double bytes) {
  return 2 * bytes * share_from_memory(target, bytes) / target->memory_rate;
}
