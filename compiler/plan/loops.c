#include "compiler/plan/loops.h"

#include "compiler/ir/formula.h"
#include "compiler/plan/estimate.h"
#include "compiler/plan/repeat.h"
#include "compiler/schedule/chunk/schedule.h"
#include "compiler/schedule/loop/hoist.h"
#include "compiler/schedule/loop/schedule.h"
#include "compiler/schedule/loop/turn.h"
#include "compiler/stage/domain.h"

#include <math.h>

// No more neighbours than this on either side are tried in a loop's launch.
enum { MOST_NEIGHBOURS = 24, LOOKED_PAST = 3 };

static const double SLOW_PASS_MICROSECONDS = 1;

// The stages for some of a block's statements, from `first` to below `end`.
typedef struct {
  int first, end;
  StageList stages;
  double time;
} Choice;

typedef struct {
  Candidate *candidate;
  const Planner *planner;
  StageList statements;
  BufferList outside; // that the blocks around this one may need after it
  Choice *alone;      // for each loop, once it has been planned by itself
  int next_rewrite;   // if not 0, it is what the rewrite before that has made of a loop
} Block;

static tk_status plan_block(const Block *block, StageList *stages);

static StageList part_of(const Block *block, int first, int end) {
  return (StageList){block->statements.items + first, end - first, end - first};
}

static void add_buffers(Arena *arena, StageList statements, BufferList *buffers) {
  FOR_EACH (statement, statements) {
    add_buffers(arena, stage_body(statement), buffers);
    ExprList nodes =
        statement->loop ? walk(arena, statement->passes) : stage_reads(arena, statement);
    FOR_EACH (node, nodes)
      if ((*node)->op == OP_READ && !holds_buffer(*buffers, (*node)->as.tensor->buffer))
        PUSH(arena, *buffers, (*node)->as.tensor->buffer);
    FOR_EACH (store, statement->stores)
      if (store->target && !holds_buffer(*buffers, store->target->buffer))
        PUSH(arena, *buffers, store->target->buffer);
  }
}

// In a loop, the statements before these come after them too.
static BufferList needed_after(const Block *block, int first, int end) {
  Arena *arena = block->planner->c->arena;
  BufferList buffers = block->outside;
  buffers.capacity = buffers.count;
  add_buffers(arena, part_of(block, end, block->statements.count), &buffers);
  if (block->planner->depth) add_buffers(arena, part_of(block, 0, first), &buffers);
  return buffers;
}

// A loop's launch may take in its neighbours, which moves its edges. Marks the buffers that cross
// the edges of these statements, and gives what was not marked before.
static BufferList mark_crossings(const Block *block, int first, int end) {
  Arena *arena = block->planner->c->arena;
  BufferList others = {0}, marked = {0};
  add_buffers(arena, part_of(block, 0, first), &others);
  add_buffers(arena, part_of(block, end, block->statements.count), &others);
  BufferList own = {0}; // an inlined let may bring in reads of what an outer block has stored
  add_buffers(arena, part_of(block, first, end), &own);
  FOR_EACH (buffer, own) {
    bool is_written = false;
    for (int i = first; i < end; i++)
      is_written |= stage_writes_buffer(&block->statements.items[i], *buffer);
    if (!is_written) PUSH(arena, others, *buffer);
  }
  FOR_EACH (buffer, others) {
    if ((*buffer)->crosses_a_loop) continue;
    ((Buffer *)*buffer)->crosses_a_loop = true;
    PUSH(arena, marked, *buffer);
  }
  return marked;
}

// A run neither takes values from the scratch of another, nor reads what another has replaced.
static tk_status plan_run(const Block *block, int first, int end, StageList *stages) {
  Compilation *c = block->planner->c;
  if (first == end) return TK_OK;
  StageList run = c->statements = part_of(block, first, end);
  BufferList marked = mark_crossings(block, first, end);
  c->stored = stored_create(c->ir);
  TRY(run_passes(block->candidate, block->planner, run));
  FOR_EACH (buffer, marked) ((Buffer *)*buffer)->crosses_a_loop = false;
  FOR_EACH (statement, run)
    FOR_EACH (store, statement->stores)
      if (store->target) store->target->buffer->latest = NULL;
  FOR_EACH (stage, block->candidate->stages) PUSH(c->arena, *stages, *stage);
  return TK_OK;
}

static tk_status plan_repeat(const Block *block, int at, StageList *stages) {
  Compilation *c = block->planner->c;
  const Stage *loop = &block->statements.items[at];
  Planner planner = *block->planner;
  planner.depth++;
  StageList body = {0};
  TRY(plan_block(&(Block){block->candidate, &planner, stage_body(loop),
                          needed_after(block, at, at + 1),
                          .alone = NEW_ARRAY(c->arena, Choice, loop->body_count)},
                 &body));
  if (body.count)
    PUSH(c->arena, *stages,
         repeating_stage(c->arena, *loop, body, typical_pass_count(c->ir, loop->passes),
                         time_of_plan(&planner, body)));
  return TK_OK;
}

static Choice one_launch(const Block *block, int first, int end, Stage *stage) {
  return (Choice){first, end, {stage, 1, 1}, launch_time(block->planner, (StageList){stage, 1, 1})};
}

static Choice try_one_launch(const Block *block, int first, int end, bool is_needed,
                             const Stage *like) {
  Compilation *c = block->planner->c;
  Region region = {part_of(block, first, end), needed_after(block, first, end),
                   block->planner->depth};
  Choice best = {first, end, .time = INFINITY};
  Stage *stepped = NEW(c->arena, Stage), *chunked = NEW(c->arena, Stage);
  if ((!like || like->schedule != &chunk_schedule) &&
      offer_one_launch(c, &region, is_needed, like, stepped))
    best = one_launch(block, first, end, stepped);
  if (!offer_chunks(c, &region, chunked)) return best;
  Choice chunks = one_launch(block, first, end, chunked);
  return is_clear_gain(chunks.time, best.time) ? chunks : best;
}

// Each gives statements that could take a loop's place, and that suit one launch better.
static StageList (*const rewrites[])(Compilation *c, const Region *region) = {hoist_sums,
                                                                              turn_weights};

static tk_status try_rewrite(const Block *block, int at, int rewrite, Choice *best) {
  Compilation *c = block->planner->c;
  Region region = {part_of(block, at, at + 1), needed_after(block, at, at + 1),
                   block->planner->depth};
  Block rewritten = {block->candidate, block->planner, rewrites[rewrite](c, &region),
                     region.outside, .next_rewrite = rewrite + 1};
  if (!rewritten.statements.count) return TK_OK;
  rewritten.alone = NEW_ARRAY(c->arena, Choice, rewritten.statements.count);
  Choice choice = {at, .end = at + 1};
  TRY(plan_block(&rewritten, &choice.stages));
  choice.time = time_of_plan(block->planner, choice.stages);
  if (is_clear_gain(choice.time, best->time)) *best = choice;
  return TK_OK;
}

static tk_status refuse_rank(const Compilation *c, const Stage *loop) {
  const char *cause =
      JOIN(c->arena, "the loop over '", loop->loop->name,
           "' holds a rank, so on a GPU its bounds must be sizes or integer scalars");
  return fail(TK_ERROR_PROGRAM, "%s",
              source_error(c->arena, c->kernel->source, c->kernel->span, cause));
}

// The fastest way to run one loop by itself. Only a launch can work out a count from data.
static tk_status choose_for_loop(const Block *block, int at, Choice *best) {
  Compilation *c = block->planner->c;
  const Stage *loop = &block->statements.items[at];
  *best = loop->body_count ? block->alone[at] : (Choice){at, .end = at + 1};
  if (best->end) return TK_OK;
  bool can_repeat = has_formula(c->arena, loop->passes);
  bool fuses = block->planner->fuses && !loop->loop->is_written_out;
  *best = (Choice){at, at + 1, .time = INFINITY};
  if (fuses || !can_repeat) *best = try_one_launch(block, at, at + 1, !can_repeat, NULL);
  if (!can_repeat && isinf(best->time)) return refuse_rank(c, loop);
  double passes = typical_pass_count(c->ir, loop->passes);
  if (can_repeat && best->time >= passes * LAUNCH_MICROSECONDS) {
    Choice repeated = {at, .end = at + 1};
    TRY(plan_repeat(block, at, &repeated.stages));
    repeated.time = time_of_plan(block->planner, repeated.stages);
    if (repeated.time < best->time) *best = repeated;
  }
  for (int i = block->next_rewrite; fuses && i < COUNT_OF(rewrites); i++)
    if (best->time >= passes * SLOW_PASS_MICROSECONDS) TRY(try_rewrite(block, at, i, best));
  block->alone[at] = *best;
  return TK_OK;
}

// The least that a neighbour adds if it has its own launches.
static tk_status time_alone(const Block *block, int at, double *time) {
  StageList stages = {0};
  Choice loop;
  if (block->statements.items[at].loop) {
    TRY(choose_for_loop(block, at, &loop));
    *time = loop.time;
    return TK_OK;
  }
  Text trace = block->candidate->trace; // a trial is no part of it
  block->candidate->trace = (Text){.arena = trace.arena};
  TRY(plan_run(block, at, at + 1, &stages));
  block->candidate->trace = trace;
  *time = time_of_plan(block->planner, stages);
  return TK_OK;
}

// A launch that holds a loop takes in the neighbours that are no slower there. It may take in the
// statements from `earliest` on, and looks a few past one that does not gain by itself.
static tk_status take_in_neighbours(const Block *block, int earliest, Choice *best) {
  int alone_first = best->first;
  for (int side = 0; side < 2; side++) {
    Choice tried = *best;
    double apart = best->time;
    for (int taken = 0, missed = 0; taken < MOST_NEIGHBOURS && missed < LOOKED_PAST; taken++) {
      int at = side ? tried.end : tried.first - 1;
      if (at < earliest || at == block->statements.count || !may_try_alternatives(block->planner))
        break;
      double alone;
      TRY(time_alone(block, at, &alone));
      apart += alone;
      tried = try_one_launch(block, side ? tried.first : at, side ? at + 1 : tried.end, false,
                             best->stages.items);
      missed = tried.time < apart ? 0 : missed + 1;
      if (!missed) *best = tried, apart = tried.time;
    }
  }
  if (best->first == alone_first && best->end == alone_first + 1) return TK_OK;
  Choice searched = try_one_launch(block, best->first, best->end, false, NULL);
  if (searched.time <= best->time) *best = searched;
  return TK_OK;
}

static tk_status plan_block(const Block *block, StageList *stages) {
  int first = 0, count = block->statements.count;
  for (int at = 0; at < count; at++) {
    Stage *statement = &block->statements.items[at];
    if (at < first || (!statement->loop && !statement->body)) continue;
    Choice best = {at, at + 1, .stages = {statement, 1, 1}}; // a chain is its own launch
    if (statement->loop) TRY(choose_for_loop(block, at, &best));
    bool is_one_launch = best.stages.count == 1 && best.stages.items->body == statement;
    if (block->planner->fuses && is_one_launch && !block->next_rewrite)
      TRY(take_in_neighbours(block, first, &best));
    TRY(plan_run(block, first, best.first, stages));
    FOR_EACH (stage, best.stages) PUSH(block->planner->c->arena, *stages, *stage);
    first = best.end;
  }
  return plan_run(block, first, count, stages);
}

tk_status plan_loops(Candidate *candidate, const Planner *planner, StageList statements) {
  StageList stages = {0};
  Choice *alone = NEW_ARRAY(planner->c->arena, Choice, statements.count);
  TRY(plan_block(&(Block){candidate, planner, statements, .alone = alone}, &stages));
  candidate->stages = stages;
  return TK_OK;
}
