#include "compiler/plan/share.h"

#include "compiler/plan/estimate.h"
#include "compiler/schedule/layout/schedule.h"
#include "compiler/stage/domain.h"
#include "compiler/transform/merge.h"

#include <math.h>

enum {
  LAUNCHES_LOOKED_BACK = 8,
  MOST_PARTS = 8,
  MOST_ACCESSES = 128,   // of a shared launch, which bounds its parameters
  FREE_REGISTERS = 32,   // a thread may have these without crowding out any other
  CROWDED_THREADS = 512, // for each multiprocessor; fewer all run at once, whatever their registers
  COSTLY_OPERATION = 8,  // in instructions; such a one has temporaries of its own
};

// A launch is a small share of a longer stage's time, so that stage gives up nothing for one.
static const double LONG_MICROSECONDS = 24 * LAUNCH_MICROSECONDS;

// What a longer stage writes or reads is worth finding in L2, so it keeps its place in the order.
static const double MOVABLE_MICROSECONDS = 12 * LAUNCH_MICROSECONDS;

static double time_of(const Part *part) { return part->proposal.cost.microseconds; }
static const Layout *layout_of(const Part *part) { return proposed_layout(&part->proposal); }

static Part propose_part(Compilation *c, const Stage *stage) {
  return (Part){*stage, .proposal = stage->schedule ? (Proposal){0} : likeliest_proposal(c, stage)};
}

// Shared memory and clusters are the whole launch's, and would bind the others.
static bool keeps_to_itself(const Part *part) {
  if (part->stage.schedule) return true;
  const Layout *layout = layout_of(part);
  return layout->cluster || layout->tile_sums || layout->tallies || layout->staged ||
         layout->exchanged || layout->is_dealt || layout->blocks;
}

// The threads of a map never work together, so blocks of any size serve.
static bool needs_its_block_size(const Part *part) {
  return keeps_to_itself(part) || axis_tile(layout_of(part)->column) > 1 ||
         layout_of(part)->resident_blocks;
}

int shared_block_threads(Parts parts) {
  const Part *last = &parts.items[parts.count - 1];
  FOR_EACH (part, parts)
    if (needs_its_block_size(part)) return block_threads(layout_of(part));
  int threads = block_threads(layout_of(last));
  return threads >= 4 * WARP ? threads : 4 * WARP;
}

bool is_tunable(Parts parts) {
  for (int i = 0; i + 1 < parts.count; i++)
    if (needs_its_block_size(&parts.items[i])) return false;
  return true;
}

// A rough count: what a thread loads at once, and room for its loops and its built-ins.
static double registers_of(Ir *ir, const Part *part, int *accesses) {
  const Layout *layout = layout_of(part);
  int points = layout->column.serial * layout->column.vector;
  for (int i = 0; i < layout->axis_count; i++)
    points *= layout->rows[i].serial * layout->rows[i].vector;
  ExprList nodes = stage_nodes(ir->arena, &part->stage);
  double loaded = 0, working = 20;
  *accesses += part->stage.stores.count;
  FOR_EACH (node, nodes) {
    const Expr *expr = *node;
    *accesses += expr->op == OP_READ;
    if (expr->op == OP_READ)
      loaded += (expr->needs ? points : 1) * type_info[expr->as.tensor->type].bytes / 4.0;
    else if (is_reduction(expr) && !is_row_reduction(&part->stage, expr))
      working = fmax(working, 48);
    else if (type_is_float(expr->type) && op_info[expr->op].cost > COSTLY_OPERATION)
      working = fmax(working, expr->type == TYPE_F64 ? 48 : 28);
  }
  return fmax(loaded + working, FREE_REGISTERS);
}

static bool fills_the_gpu(const Compilation *c, const Part *part) {
  return part->proposal.cost.blocks * block_threads(layout_of(part)) >
         CROWDED_THREADS * c->facts->target.multiprocessors;
}

// Whether each part would run about as fast as it does alone.
static bool suit_each_other(const Compilation *c, Parts parts) {
  int threads = shared_block_threads(parts), accesses = 0;
  const Part *last = &parts.items[parts.count - 1];
  double most_registers = 0, fewest_registers = INFINITY;
  FOR_EACH (part, parts) {
    bool is_long = time_of(part) > LONG_MICROSECONDS;
    bool is_resized = block_threads(layout_of(part)) != threads, fills = fills_the_gpu(c, part);
    if (!layout_of(part)->resident_blocks != !layout_of(last)->resident_blocks) return false;
    if (is_long && (part != last || !is_tunable(parts))) return false;
    if (is_resized && (needs_its_block_size(part) || threads < WARP ||
                       (fills && (threads < 4 * WARP || threads > 8 * WARP))))
      return false;
    double registers = registers_of(c->ir, part, &accesses);
    most_registers = fmax(most_registers, registers);
    // At worst it slows in proportion to the registers, which may cost it what the launch would.
    double tolerated = registers * time_of(part) / fmax(time_of(part) - LAUNCH_MICROSECONDS, 0.1);
    if (fills) fewest_registers = fmin(fewest_registers, tolerated);
  }
  return most_registers <= fewest_registers && accesses <= MOST_ACCESSES;
}

static bool try_to_join(const Compilation *c, Parts *launch, const Part *part) {
  const Part *last = &launch->items[launch->count - 1];
  if (launch->count == MOST_PARTS || keeps_to_itself(last)) return false;
  Parts joined = {0};
  FOR_EACH (other, *launch)
    if (other != last) PUSH(c->arena, joined, *other);
  bool leads = time_of(part) > time_of(last) && !last->symbol;
  PUSH(c->arena, joined, *(leads ? last : part));
  PUSH(c->arena, joined, *(leads ? part : last));
  if (!suit_each_other(c, joined)) return false;
  *launch = joined;
  return true;
}

static bool must_follow(Arena *arena, const Part *part, Parts launch) {
  FOR_EACH (other, launch)
    if (other->stage.body || depends_on(arena, &part->stage, &other->stage)) return true;
  return false;
}

// The earliest launch that will do leaves the most to those that wait for the part.
static void add_part(Compilation *c, PartsList *launches, Part part) {
  int reach = keeps_to_itself(&part)                  ? 0
              : time_of(&part) > MOVABLE_MICROSECONDS ? 1
                                                      : LAUNCHES_LOOKED_BACK;
  int first = launches->count;
  while (first > 0 && launches->count - first < reach &&
         !must_follow(c->arena, &part, launches->items[first - 1]))
    first--;
  for (int i = first; i < launches->count; i++)
    if (try_to_join(c, &launches->items[i], &part)) return;
  Parts own = {0};
  PUSH(c->arena, own, part);
  PUSH(c->arena, *launches, own);
}

PartsList share_launches(Compilation *c, StageList stages) {
  PartsList launches = {0};
  FOR_EACH (stage, stages) add_part(c, &launches, propose_part(c, stage));
  return launches;
}

void add_zeroing(Compilation *c, PartsList *launches, const Tensor *scratch) {
  Stage stage = zeroing_stage(c, scratch);
  add_part(c, launches, propose_part(c, &stage));
}

double time_saved_by_sharing(Compilation *c, StageList stages) {
  if (stages.count < 2) return 0;
  PartsList shared = share_launches(c, stages), launches = {0};
  int alone = stages.count;
  FOR_EACH (parts, shared) {
    const Tensor *zeroed = parts->items[parts->count - 1].proposal.zeroed;
    if (zeroed) add_zeroing(c, &launches, zeroed), alone++;
    PUSH(c->arena, launches, *parts);
  }
  return LAUNCH_MICROSECONDS * (alone - launches.count);
}
