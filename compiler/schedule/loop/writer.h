// What the parts of a nest's lowering share.
#ifndef TKC_SCHEDULE_LOOP_WRITER_H
#define TKC_SCHEDULE_LOOP_WRITER_H

#include "compiler/codegen/emit.h"
#include "compiler/schedule/loop/dealing.h"

// A loop's tiles, while a chunk is in them.
typedef struct {
  const Feed *feed;
  Local **tiles;    // by stream
  const Expr *pass; // within the chunk
  Local *
      *waiting; // if not null, by stream: registers that hold an output for a few passes, or null
  const Expr *turn; // among those passes
} Chunk;

typedef struct {
  Ir *ir;
  const Nest *nest;
  const Team *team;
  Emitter *e;
  Local **states;            // those that are on chip
  Local *relays[TYPE_COUNT]; // by computed type, once they are declared
  Local **held;              // the inputs in registers, once they are there

  const Expr *block, *thread;
  const Expr *is_in_a_team; // false for a thread that only moves streams
  const Expr *segment;      // of the passes
  const Expr *own_team;     // among those of the block
  const Expr *member;       // of its team, within the block
  const Expr *first_part;   // of its team, among those of the block
  const Expr *has_parts;    // false for a team past the last part, which then stores nothing
  const Expr *grid;         // the tk::Grid, if all the blocks are one team
  ExprMap leaves;           // the value of each pass, and of each axis in the team's first part
  const Step *loop;         // the innermost that is open, or null
  Chunk chunk;              // of that loop
  BufferList read, written; // by some of the team, since its last barrier
} NestWriter;

// lower.c
Local *declare_shared(NestWriter *w, const char *name, Type type, int count);

// loops.c. Both add the barriers that the team needs.
void write_steps(NestWriter *w, Steps steps);
void wait_before(NestWriter *w, Touches touches);

// statements.c
void write_step(NestWriter *w, const Step *step);
void write_transfer(NestWriter *w, const State *state, bool inward); // between memory and its home
void hold_inputs(NestWriter *w);

// relay.c
void relay_records(NestWriter *w, const State *state, bool inward);

// reductions.c
const Expr *team_value(NestWriter *w, const Expr *expr); // one with no index, in the first part
void team_values(NestWriter *w, const Expr **exprs, int count);

// point.c
// Opens a loop from 0, and gives its variable.
const Expr *open_count(NestWriter *w, const char *name, const Expr *count, Statement **loop);
// A thread's innermost loop is a lane, over its parts or else over neighbouring elements. It opens
// around single assignments, so that the work of its steps is interleaved, and accesses are
// vectors.
const Expr *lane_of(Ir *ir, int64_t count);
void open_lane(NestWriter *w, const Expr *lane);
// Opens a scope whose variables are forgotten after it, since the state that they hold changes.
Scope *open_moment(NestWriter *w);
const Expr *waiting_element(const NestWriter *w, int stream, const Expr *side); // or null
const Expr *writes_results(const NestWriter *w); // whether its team writes to the streams' tiles
const Expr *tile_element(const NestWriter *w, int number, const Expr *pass, const Expr *part,
                         const Expr *const *indices);

// tiles.c. `start` is the chunk's first pass.
typedef struct Mover Mover;
Mover *declare_tiles(NestWriter *w, const Step *loop, const Expr *passes);
void fetch_chunk(Mover *mover, const Expr *start);
void prefetch_chunk(Mover *mover, const Expr *start);
void unpack_chunk(Mover *mover, const Expr *start);
void store_chunk(Mover *mover, const Expr *start);
// Sets the axes' values for one of the block's parts, and gives whether there is such a part.
const Expr *place_part(const NestWriter *w, const Expr *part, ExprMap *leaves);

// scan.c
typedef struct {
  const Expr *first, *count; // the chunk's first pass, and the loop's
} Stretch;
// Leaves the state as it is before the thread's first pass, and gives what follows the chunk.
const Local *write_scan(NestWriter *w, Stretch stretch);
void set_state(NestWriter *w, const Local *values);
void open_run(NestWriter *w, Stretch stretch); // the loop over a thread's passes
// For a segment: declares its map, adds a chunk to that, and takes the state past earlier ones.
const Expr *declare_total(NestWriter *w);
void extend_total(NestWriter *w, Stretch stretch, const Expr *total);
void join_segments(NestWriter *w, const Expr *total);

#endif
