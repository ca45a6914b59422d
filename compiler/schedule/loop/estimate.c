#include "compiler/schedule/loop/estimate.h"

#include "compiler/ir/range.h"
#include "compiler/schedule/loop/dealing.h"
#include "compiler/schedule/loop/feed.h"
#include "compiler/schedule/loop/lanes.h"
#include "compiler/schedule/loop/shared.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/domain.h"

#include <math.h>

// Latencies are in cycles.
enum {
  STATEMENT_LATENCY = 8,
  SHUFFLE_LATENCY = 28,
  SHARED_LATENCY = 30,
  BARRIER_LATENCY = 30,
  CYCLES_FOR_A_LOAD = 16, // of one thread that has many on their way
  L2_LATENCY = 300,
  MEMORY_LATENCY = 1200,
  GRID_BARRIER_LATENCY = 3000,
  LONGEST_CODE = 10000,
  L1_BYTES = 192 << 10,
};

// Outside loops, no address or guard is worked out once for many passes.
static const double ADDRESSING = 1.3;

typedef struct {
  const Tensor *tensor;
  double bytes; // that all the threads have moved so far
} LoopTraffic;

// What one thread does.
typedef struct {
  const Team *team;
  Work work;
  double latency, code;
  LIST(LoopTraffic) traffic;
} Tally;

// One run of a statement, in `loop`.
typedef struct {
  const Step *loop;
  double runs, copies;
  double passes; // of that loop
} StatementContext;

// How many neighbours along the last dimension one access of the thread serves.
static int vector_of(const Team *team, const Visit *visit) {
  const Expr *element = visit->node,
             *last = element->count ? element->args[element->count - 1] : NULL;
  if (!last || !(last->uses & visit->unrolled) || last->nesting) return 1;
  bool is_dealt = visit->dealt && !(last->uses & visit->unrolled & ~visit->dealt->uses);
  const State *state = state_of(team->nest, element->as.tensor);
  if (home_of(team, state) == IN_SHARED && shared_place(team, state)->is_padded) return 1;
  int aligned = element->count > 1 ? element->as.tensor->shape[element->count - 1]->zeros : 2;
  int64_t most = smaller(1 << smaller(aligned, 2), VECTOR_BYTES / type_info[element->type].bytes);
  return (int)smaller(most,
                      is_dealt ? dealt_run(team, visit->dealt) : (int64_t)fmax(visit->runs, 1));
}

// Gives how many of the bytes `wanted` are more than the tensor's earlier accesses have moved.
static double new_bytes(Tally *tally, const Tensor *tensor, double wanted) {
  Ir *ir = tally->team->nest->c->ir;
  int i = 0;
  while (i < tally->traffic.count && tally->traffic.items[i].tensor != tensor) i++;
  if (i == tally->traffic.count) PUSH(ir->arena, tally->traffic, (LoopTraffic){.tensor = tensor});
  double bytes = fmin(wanted, tensor_bytes(ir, tensor) - tally->traffic.items[i].bytes);
  tally->traffic.items[i].bytes += bytes;
  return bytes;
}

static void count_memory(Tally *tally, const Visit *visit, StatementContext at, double runs,
                         bool is_streamed) {
  const Team *team = tally->team;
  const Nest *nest = team->nest;
  const Tensor *tensor = visit->node->as.tensor;
  double bytes = tensor_bytes(nest->c->ir, tensor), width = type_info[tensor->type].bytes;
  double threads = typical_blocks(team) * team_threads(team);
  bool moves = at.loop && mentions(nest->c->arena, visit->node, at.loop->pass);
  double all_runs = fmin(runs * width * threads, bytes * (moves ? 1 : at.runs));
  bool is_cached = bytes < nest->c->facts->target.l2_bytes / 2;
  const State *state = state_of(nest, tensor);
  tally->work.memory_bytes +=
      (state && !is_cached ? all_runs : new_bytes(tally, tensor, all_runs)) / threads;
  if (is_streamed) return;
  if (held_number(team, visit->node, visit->dealt) >= 0) {
    runs /= at.runs;
    at.runs = 1;
  } else if (!state && !moves && !visit->node->needs) { // the CUDA compiler hoists it
    runs /= at.passes;
    at.runs /= at.passes;
  }
  LaneSpread spread = spread_in_memory(team, visit);
  double lines = spread.lines, accesses = runs / vector_of(team, visit);
  tally->work.instructions += 2 * runs;
  tally->work.wavefronts += fmax(accesses * lines, runs * width / 4) / WARP;
  if (visit->writes && state->is_atomic) tally->work.atomics += runs * spread.sectors / WARP;
  if (visit->writes)
    tally->work.l2_bytes += accesses * spread.sectors * SECTOR_BYTES / WARP;
  else if (state || moves || bytes > L1_BYTES)
    tally->work.l2_bytes += fmax(runs * width, accesses * lines * SECTOR_BYTES / WARP / 4);
  bool waits = !visit->writes && !(at.loop && team->loops[at.loop->number].is_unrolled);
  double batches = visit->runs / visit->copies /
                   (state                         ? 2
                    : visit->runs > visit->copies ? TERMS_AT_A_TIME
                                                  : 4);
  // Along a diagonal, some lane comes to a new sector in every pass.
  if (waits && moves && !state && nest->has_wavefronts)
    batches *= 2.0 * MEMORY_LATENCY / L2_LATENCY;
  if (waits)
    tally->latency += at.runs * fmax(batches * L2_LATENCY, visit->runs * CYCLES_FOR_A_LOAD);
}

static void count_access(Tally *tally, const Visit *visit, StatementContext at, double runs) {
  const Team *team = tally->team;
  Home home = home_of(team, state_of(team->nest, visit->node->as.tensor));
  if (home == IN_REGISTERS) return;
  bool is_streamed = false;
  if (at.loop) {
    const Feed *feed = &team->loops[at.loop->number].feed;
    FOR_EACH (stream, feed->streams)
      is_streamed |= stream->element->as.tensor == visit->node->as.tensor;
  }
  if (home == IN_MEMORY) count_memory(tally, visit, at, runs, is_streamed);
  if (home == IN_MEMORY && !is_streamed) return;
  int vector = vector_of(team, visit);
  double turns = home == IN_SHARED ? turns_of_banks(team, visit, vector) : fmax(vector / 2.0, 1);
  tally->work.instructions += runs / vector;
  tally->work.wavefronts += runs / vector * turns / WARP;
  if (home != IN_SHARED) return;
  double wait = team->is.members > 1 ? BARRIER_LATENCY : 0;
  tally->latency +=
      at.runs * (visit->writes ? 2 * wait : SHARED_LATENCY * visit->runs / visit->copies / 2);
}

static void count_reduction(Tally *tally, const Visit *visit, StatementContext at, double runs) {
  const Team *team = tally->team;
  bool is_fused = visit->node->op == OP_SUM && reduction_body(visit->node)->op == OP_MULTIPLY;
  if (!is_fused) count_node(&tally->work, visit->node, runs);
  if (!visit->dealt) return;
  double terms = ceil(expected_trips(team->nest->c->ir, visit->dealt) / team->is.members);
  double merges = runs / fmax(terms, 1), rounds = log2(team->is.members);
  tally->work.instructions += merges * rounds * 2;
  tally->work.wavefronts += merges * rounds / WARP;
  tally->latency += at.runs * rounds * SHUFFLE_LATENCY +
                    (team->is.members > WARP ? merges * 4 * BARRIER_LATENCY : 0);
}

static void count_statement(Tally *tally, const Step *step, StatementContext at) {
  const Team *team = tally->team;
  Visits visits = visit_statement(team, step, members_in(team, at.loop));
  tally->latency += at.runs * (team->is.is_grid ? GRID_BARRIER_LATENCY : STATEMENT_LATENCY);
  FOR_EACH (visit, visits) {
    const Expr *node = visit->node;
    int parts = differs_by_side(team, node) ? team->is.parts : 1;
    double runs = at.runs * visit->runs * parts;
    if (node->op == OP_READ)
      count_access(tally, visit, at, runs);
    else if (is_reduction(node))
      count_reduction(tally, visit, at, runs);
    else
      count_node(&tally->work, node, runs);
    if (node->op != OP_READ)
      tally->code += at.copies * visit->copies * parts * operation_size(node);
  }
}

static void count_steps(Tally *tally, Steps steps, StatementContext around) {
  const Team *team = tally->team;
  FOR_EACH (step, steps) {
    if (!step->pass) {
      count_statement(tally, step, around);
      continue;
    }
    const LoopPlan *plan = &team->loops[step->number];
    double passes = fmax(typical_pass_count(team->nest->c->ir, step->passes) / team->segments, 1);
    double chunks = plan->feed.passes ? around.runs * ceil(passes / plan->feed.passes) : 0;
    StatementContext inner = {step, around.runs * passes,
                              around.copies * (plan->is_unrolled ? passes : 1), passes};
    if (plan->recurrence) {
      double states = plan->recurrence->count, cube = states * states * (states + 1);
      inner.runs = chunks * plan->feed.passes / team->is.members;
      double rounds = log2(team->is.members) + team->is.members / (double)WARP;
      tally->work.instructions += inner.runs * (cube + 4) + chunks * rounds * 3 * cube;
      tally->latency += chunks * rounds * SHUFFLE_LATENCY + inner.runs * STATEMENT_LATENCY;
    }
    FOR_EACH (stream, plan->feed.streams) {
      double elements = chunks * plan->feed.passes * stream->row *
                        (stream->differs_by_part ? block_parts(team) : 1) / team_threads(team);
      tally->work.instructions += (2 * elements + 8 * chunks) / team->movers;
      tally->work.wavefronts += elements / WARP;
      double bytes = elements * type_info[stream->element->as.tensor->type].bytes;
      tally->work.l2_bytes += bytes;
      // The memory is slower to give less than a line from each place.
      int run = stream_run_bytes(team, step, stream);
      if (stream->differs_by_part && run < LINE_BYTES)
        tally->work.memory_bytes += bytes * (run <= SECTOR_BYTES ? 1 : 0.2);
    }
    double before = tally->latency + tally->work.instructions;
    tally->work.instructions += plan->is_unrolled ? 0 : inner.runs;
    count_steps(tally, step->body, inner);
    tally->latency +=
        fmax(chunks * MEMORY_LATENCY - (tally->latency + tally->work.instructions - before), 0);
  }
}

double pass_size(const Team *team, const Step *loop) {
  Tally tally = {.team = team};
  count_steps(&tally, loop->body, (StatementContext){loop, 1, 1, 1});
  return tally.code;
}

// A thread moves its parts' elements as a vector, or else those of its last index.
static int transfer_vector(const Team *team, const State *state, const Visit *visit) {
  const Tensor *tensor = state->tensor;
  const Expr *last = tensor->rank ? visit->node->args[tensor->rank - 1] : NULL;
  int most = VECTOR_BYTES / type_info[tensor->type].bytes;
  if (!last || last->op != OP_INDEX || team->is.parts > 1)
    return last && differs_by_side(team, last) ? (int)smaller(team->is.parts, most) : 1;
  return last == visit->dealt ? 1 : (int)smaller(1 << smaller(index_end(last)->zeros, 4), most);
}

// What a thread does to move a state between memory and its home.
static void count_transfers(const Team *team, const State *state, Work *work) {
  int ways = state->comes_in + state->goes_out, width = type_info[state->tensor->type].bytes;
  work->memory_bytes += ways * tensor_bytes(team->nest->c->ir, state->tensor);
  double elements = own_elements(state), turns = fmax(width / 4.0, 1);
  if (is_relayed(team, state)) {
    work->instructions += ways * 6 * elements;
    work->wavefronts += ways * 3 * elements * turns / WARP;
    return;
  }
  Dealing dealing = deal_transfer(team, state);
  Visit visit = {dealing.store->value, .dealt = dealing.index};
  elements = team->is.parts * ceil(elements / (dealing.index ? team->is.members : 1));
  double accesses = elements / transfer_vector(team, state, &visit);
  double staged = home_of(team, state) == IN_SHARED ? elements : 0;
  LaneSpread spread = spread_in_memory(team, &visit);
  work->instructions += ways * 2 * (accesses + staged);
  work->wavefronts += ways * (accesses * spread.lines + staged * turns) / WARP;
  work->l2_bytes += state->goes_out * accesses * spread.sectors * SECTOR_BYTES / WARP;
}

void estimate_team(Team *team) {
  const Target *target = &team->nest->c->facts->target;
  Tally tally = {team, .latency = MEMORY_LATENCY};
  count_steps(&tally, team->nest->steps, (StatementContext){NULL, 1, 1, 1});
  Work work = tally.work;
  if (team->segments > 1) { // the inputs are read twice
    work.instructions *= 1.7;
    work.wavefronts *= 1.7;
    work.memory_bytes *= 1.5;
    work.l2_bytes *= 1.5;
    tally.latency =
        2 * tally.latency + MEMORY_LATENCY * (3 + (double)team->segments / team->is.members);
  }
  if (!team->nest->loops.count) work.instructions *= ADDRESSING;
  work.blocks = typical_blocks(team);
  work.threads = team_threads(team);
  double threads = work.blocks * work.threads;
  work.memory_bytes *= threads;
  FOR_EACH (state, team->nest->states)
    if (home_of(team, state) != IN_MEMORY && (state->comes_in || state->goes_out))
      count_transfers(team, state, &work);
  double registers = (double)team->registers * work.threads;
  work.resident_blocks = (int)fmax(
      fmin(fmin(REGISTER_FILE / registers, (double)target->resident_threads / work.threads),
           target->shared_bytes / (team->shared_bytes + 1024.0)),
      1);
  const double round_trip_cycles = 0.7 * target->megahertz;
  work.round_trips = (tally.latency + 1.5 * work.instructions) / round_trip_cycles;
  work.instructions = (work.instructions + 20) * threads;
  work.f64_instructions *= threads;
  work.operations *= threads;
  work.wavefronts *= threads;
  work.l2_bytes *= threads;
  work.atomics *= threads;
  team->cost = cost_of(target, &work);
  if (tally.code > LONGEST_CODE) team->cost.microseconds *= 10 * tally.code / LONGEST_CODE;
  if (registers > REGISTER_FILE) team->cost.microseconds *= 4;
}
