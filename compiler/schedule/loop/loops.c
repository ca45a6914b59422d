// A nest's steps in order: its loops, their chunks, and the barriers between statements.
#include "compiler/schedule/loop/writer.h"

#include "compiler/codegen/run.h"
#include "compiler/ir/range.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/loop/estimate.h"
#include "compiler/schedule/loop/steps.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

enum {
  PASSES_PREFETCHED = 4,
  MOST_WAITING = 64,
  LONGEST_WAIT = 16,
  UNROLLED_INSTRUCTIONS = 1000,
  MOST_COPIES_OF_A_PASS = 8,
  COPIES_OF_A_BRIEF_PASS = 32
};

// ---- Barriers

static void wait_for_block(NestWriter *w) {
  evaluate(w->e, call(w->ir, TYPE_BOOL, "__syncthreads", NULL));
  w->read.count = w->written.count = 0;
}

static void wait_for_team(NestWriter *w) {
  if (!w->read.count && !w->written.count) return;
  if (w->grid)
    evaluate(w->e, call(w->ir, TYPE_BOOL, ".wait", w->grid, NULL));
  else
    evaluate(w->e, call(w->ir, TYPE_BOOL,
                        is_within_a_warp(w->team) ? "__syncwarp" : "__syncthreads", NULL));
  w->read.count = w->written.count = 0;
}

// Whether one thread of a team may touch an element of it that another writes.
static bool is_contended(const NestWriter *w, const State *state) {
  return state && members_in(w->team, w->loop) > 1 && home_of(w->team, state) != IN_REGISTERS &&
         (state->is_read || !state->goes_out || state->writers > 1 ||
          (state->is_scattered && !state->is_atomic));
}

// States that take turns in one array of shared memory count as one.
static const Buffer *memory_of(const NestWriter *w, const Tensor *tensor) {
  const State *state = state_of(w->nest, tensor);
  return (state ? shared_place(w->team, state)->owner->tensor : tensor)->buffer;
}

void wait_before(NestWriter *w, Touches touches) {
  FOR_EACH (touch, touches) {
    const Buffer *buffer = memory_of(w, touch->element->as.tensor);
    if (holds_buffer(w->written, buffer) || (touch->writes && holds_buffer(w->read, buffer)))
      wait_for_team(w);
  }
  FOR_EACH (touch, touches) {
    const Tensor *tensor = touch->element->as.tensor;
    BufferList *list = touch->writes ? &w->written : &w->read;
    if (is_contended(w, state_of(w->nest, tensor)) && !holds_buffer(*list, memory_of(w, tensor)))
      PUSH(w->ir->arena, *list, memory_of(w, tensor));
  }
}

// ---- Loops

static bool is_innermost(const Step *loop) {
  FOR_EACH (step, loop->body)
    if (step->pass) return false;
  return true;
}

// How often the body of a loop with so many passes is written out.
static int count_copies(const NestWriter *w, const Step *step, const Expr *passes) {
  int copies = w->team->movers > 1 ? COPIES_OF_A_BRIEF_PASS : MOST_COPIES_OF_A_PASS;
  double size = pass_size(w->team, step);
  // Copies overlap by taking more registers.
  int spare = spare_registers(w->team);
  double budget = UNROLLED_INSTRUCTIONS * (spare < 0 ? 0.75 : spare < MOST_WAITING ? 1 : 2);
  if (is_constant(passes) && passes->range.low <= COPIES_OF_A_BRIEF_PASS && is_innermost(step) &&
      (double)passes->range.low * size <= budget)
    return (int)larger(passes->range.low, 1);
  while (copies > 1 && (copies * size > budget || copies > passes->range.high)) copies /= 2;
  return copies;
}

static void write_pass(NestWriter *w, const Step *step, Statement *loop) {
  loop->unrolled = w->team->loops[step->number].is_unrolled;
  loop->most_copies = loop->unrolled ? 0 : count_copies(w, step, loop->extent);
  write_steps(w, step->body);
  wait_for_team(w);
}

static bool streams_state(const NestWriter *w, const Feed *feed) {
  FOR_EACH (stream, feed->streams) {
    const State *state = state_of(w->nest, stream->element->as.tensor);
    if (state && (state->is_read || state->writers > 1)) return true;
  }
  return false;
}

// ptxas moves no load of shared memory above a store to it. So results wait in registers for a few
// passes, whose loads and shuffles can then overlap.
static Local **declare_waiting(NestWriter *w, int turns) {
  Ir *ir = w->ir;
  const Feed *feed = w->chunk.feed;
  Local **waiting = NULL;
  int room = (int)smaller(MOST_WAITING, spare_registers(w->team));
  for (int i = 0; i < feed->streams.count && turns > 1; i++) {
    const Stream *stream = &feed->streams.items[i];
    if (!stream->is_output || stream->indices.count) continue;
    room -= turns * w->team->is.parts * (type_info[stream->value->type].bytes > 4 ? 2 : 1);
    if (room < 0) break;
    if (!waiting) waiting = NEW_ARRAY(ir->arena, Local *, feed->streams.count);
    waiting[i] = local_of_type(ir, JOIN(ir->arena, stream->element->as.tensor->name, "_waiting"),
                               stream->value->type);
    Statement *declaration =
        add_statement(w->e, (Statement){STATEMENT_DECLARE, waiting[i], .zeroed = true});
    PUSH(ir->arena, declaration->extents, turns);
    PUSH(ir->arena, declaration->extents, w->team->is.parts);
  }
  return waiting;
}

// The passes in a round. No work overlaps a round's end, so rounds are long where registers allow.
static int count_turns(const NestWriter *w, const Step *step, const Expr *length) {
  int copies = count_copies(w, step, length);
  bool has_room = copies >= MOST_COPIES_OF_A_PASS && spare_registers(w->team) >= MOST_WAITING;
  if (has_room && length->range.high >= LONGEST_WAIT) return LONGEST_WAIT;
  return power_of_two_for(copies, LONGEST_WAIT);
}

// Opens the loop over the `turns` passes of one round, of the chunk's `length`.
static void open_turns(NestWriter *w, const Expr *round, int turns, const Expr *length) {
  Statement *loop;
  w->chunk.turn = open_count(w, "turn", ir_integer(w->ir, turns), &loop);
  loop->unrolled = true;
  w->chunk.pass = plus(w->ir, scaled(w->ir, round, turns), w->chunk.turn);
  open_if(w->e, below(w->ir, w->chunk.pass, length));
}

static void store_waiting(NestWriter *w) {
  Ir *ir = w->ir;
  const Expr *side = lane_of(ir, w->team->is.parts);
  open_if(w->e, writes_results(w));
  open_lane(w, side);
  for (int i = 0; i < w->chunk.feed->streams.count; i++)
    if (w->chunk.waiting[i])
      assign(w->e, tile_element(w, i, w->chunk.pass, plus(ir, w->first_part, side), NULL),
             waiting_element(w, i, side));
}

static void name_pass(NestWriter *w, const Expr *start, const Expr *count) {
  const Expr *pass = w->loop->pass;
  map_put(&w->leaves, pass,
          position(w->ir, pass->as.given->name, plus(w->ir, start, w->chunk.pass), count));
}

static void write_rounds(NestWriter *w, Stretch stretch, const Expr *length, int turns) {
  Statement *loop;
  const Expr *round = open_count(w, "round", divided_up(w->ir, length, turns), &loop);
  loop->most_copies = 1;
  Scope *around = open_moment(w);
  open_turns(w, round, turns, length);
  name_pass(w, stretch.first, stretch.count);
  write_steps(w, w->loop->body);
  wait_for_team(w);
  leave_to(w->e, around);
  open_if(w->e, simple(w->ir, OP_EQUAL, w->member, ir_integer(w->ir, 0)));
  open_turns(w, round, turns, length);
  store_waiting(w);
}

static void write_chunk(NestWriter *w, const Step *step, const Expr *start, const Expr *count) {
  Ir *ir = w->ir;
  int passes = w->chunk.feed->passes;
  Scope *around = open_moment(w);
  if (w->team->loops[step->number].recurrence) {
    Stretch stretch = {start, count};
    const Local *after = write_scan(w, stretch);
    w->chunk.waiting = declare_waiting(w, passes / w->team->is.members);
    Scope *scanned = w->e->scope;
    open_run(w, stretch);
    write_steps(w, step->body);
    leave_to(w->e, scanned);
    if (w->chunk.waiting) {
      open_run(w, stretch);
      store_waiting(w);
    }
    leave_to(w->e, around);
    set_state(w, after);
    return;
  }
  if (is_innermost(step)) open_if(w->e, w->is_in_a_team);
  const Expr *length = ir_integer(ir, passes);
  if (!is_integer(modulo(ir, count, passes), 0))
    length = simple(ir, OP_MIN, length, minus(ir, count, start));
  const Expr *is_in_a_team = w->is_in_a_team;
  if (is_innermost(step)) w->is_in_a_team = ir_bool(ir, true);
  int turns = is_innermost(step) ? count_turns(w, step, length) : 1;
  w->chunk.waiting = declare_waiting(w, turns);
  if (w->chunk.waiting) {
    write_rounds(w, (Stretch){start, count}, length, turns);
  } else {
    Statement *loop;
    w->chunk.pass = open_count(w, "step", length, &loop);
    name_pass(w, start, count);
    write_pass(w, step, loop);
  }
  w->is_in_a_team = is_in_a_team;
  leave_to(w->e, around);
}

// The chunks of one segment, among all those of a loop with `count` passes.
typedef struct {
  Mover *mover;
  const Expr *count, *chunks;
  const Expr *first, *own;
} Segment;

static const Expr *start_of(NestWriter *w, const Segment *segment, const char *name,
                            const Expr *number) {
  const Expr *chunk = position(w->ir, name, plus(w->ir, segment->first, number), segment->chunks);
  emit(w->e, chunk);
  return scaled(w->ir, chunk, w->chunk.feed->passes);
}

static void move_later_chunk(NestWriter *w, const Segment *segment, const Expr *later,
                             void (*move)(Mover *mover, const Expr *start)) {
  const Expr *is_there = below(w->ir, later, segment->own);
  if (is_integer(is_there, 0)) return;
  Scope *around = open_moment(w);
  open_if(w->e, is_there);
  move(segment->mover, start_of(w, segment, "later", later));
  leave_to(w->e, around);
}

// With a `total`, it only adds the chunks' maps to that.
static void write_sweep(NestWriter *w, const Segment *segment, const Expr *total) {
  Ir *ir = w->ir;
  const Feed *feed = w->chunk.feed;
  Scope *around = open_moment(w);
  fetch_chunk(segment->mover, scaled(ir, segment->first, feed->passes));
  Statement *loop;
  const Expr *number = open_count(w, "done", segment->own, &loop);
  loop->most_copies = 1;
  const Expr *start = start_of(w, segment, "chunk", number);
  unpack_chunk(segment->mover, start);
  wait_for_block(w);
  move_later_chunk(w, segment, shifted(ir, number, 1), fetch_chunk);
  if (feed->prefetched)
    move_later_chunk(w, segment, shifted(ir, number, feed->prefetched), prefetch_chunk);
  if (total)
    extend_total(w, (Stretch){start, segment->count}, total);
  else
    write_chunk(w, w->loop, start, segment->count);
  wait_for_block(w);
  if (!total) store_chunk(segment->mover, start);
  leave_to(w->e, around);
}

// A segment goes through its passes twice, since it starts from what the earlier ones come to.
static void write_streamed_loop(NestWriter *w, const Step *step, const Expr *count) {
  Ir *ir = w->ir;
  const Feed *feed = &w->team->loops[step->number].feed;
  int segments = w->team->segments;
  Segment segment = {declare_tiles(w, step, count), count,
                     .chunks = divided_up(ir, count, feed->passes)};
  segment.first = divided(ir, times(ir, segment.chunks, w->segment), segments);
  segment.own =
      minus(ir, divided(ir, times(ir, segment.chunks, shifted(ir, w->segment, 1)), segments),
            segment.first);
  if (streams_state(w, feed)) wait_for_block(w);
  if (segments > 1) {
    segment.first = declare_constant(w->e, "first_chunk", segment.first);
    segment.own = declare_constant(w->e, "chunks", segment.own);
    const Expr *total = declare_total(w);
    write_sweep(w, &segment, total);
    join_segments(w, total);
  }
  write_sweep(w, &segment, NULL);
  if (streams_state(w, feed)) wait_for_block(w);
  w->has_parts =
      both(ir, w->has_parts, simple(ir, OP_EQUAL, w->segment, ir_integer(ir, segments - 1)));
}

// Asks L2 for the inputs of one pass, of those that give a part one element.
static void prefetch_pass(NestWriter *w, const Step *loop, const Expr *pass) {
  Ir *ir = w->ir;
  ExprList done = {0};
  FOR_EACH (step, loop->body)
    FOR_EACH (touch, step->touches) {
      const Expr *element = touch->element;
      if (element->needs || element->nesting || list_holds(&done, element) ||
          reads_state(w->nest, element) || !mentions(ir->arena, element, loop->pass))
        continue;
      PUSH(ir->arena, done, element);
      const Tensor *tensor = element->as.tensor;
      Scope *around = open_moment(w);
      map_put(&w->leaves, loop->pass, pass);
      open_if(w->e, team_value(w, tensor_holds(ir, tensor, element->args)));
      const Expr *offset = team_value(w, tensor_offset(ir, tensor, element->args));
      evaluate(w->e, call(ir, TYPE_BOOL, "tk::prefetch", address_of(ir, tensor, offset), NULL));
      leave_to(w->e, around);
    }
}

// A loop that is unrolled has no tiles, and too few registers left to load far ahead.
static void write_plain_loop(NestWriter *w, const Step *step, const Expr *count) {
  Ir *ir = w->ir;
  bool prefetches =
      w->team->loops[step->number].is_unrolled && count->range.low > PASSES_PREFETCHED;
  for (int pass = 1; prefetches && pass < PASSES_PREFETCHED; pass++)
    prefetch_pass(w, step, ir_integer(ir, pass));
  Statement *loop;
  bool runs_to_its_longest =
      is_a_triangular_loop(w->team, step) && w->team->loops[step->number].is_unrolled;
  const Expr *pass =
      open_count(w, step->pass->as.given->name,
                 runs_to_its_longest ? ir_integer(ir, step->passes->range.high) : count, &loop);
  if (runs_to_its_longest) {
    open_if(w->e, below(ir, pass, count));
    pass = position(ir, NULL, pass, count);
  }
  if (prefetches) {
    Scope *around = open_moment(w);
    const Expr *later = shifted(ir, pass, PASSES_PREFETCHED);
    open_if(w->e, below(ir, later, count));
    prefetch_pass(w, step, later);
    leave_to(w->e, around);
  }
  map_put(&w->leaves, step->pass, pass);
  write_pass(w, step, loop);
}

static void write_loop(NestWriter *w, const Step *step) {
  Scope *around = open_moment(w);
  const Step *outer = w->loop;
  Chunk outer_chunk = w->chunk;
  const Expr *count = team_value(w, step->passes);
  if (reads_state(w->nest, step->passes) || !is_known_at_launch(w->ir->arena, count))
    count = declare_constant(w->e, "passes", count);
  wait_for_team(w);
  w->loop = step;
  w->chunk = (Chunk){0};
  (w->team->loops[step->number].feed.streams.count ? write_streamed_loop
                                                   : write_plain_loop)(w, step, count);
  w->loop = outer;
  w->chunk = outer_chunk;
  leave_to(w->e, around);
}

void write_steps(NestWriter *w, Steps steps) {
  FOR_EACH (step, steps) {
    wait_before(w, touches_of(w->ir, step));
    (step->pass ? write_loop : write_step)(w, step);
  }
}
