// A stage is the work of one launch: stores that share their first indices, the rows.
//
// In a stage every expression is total: a read outside its tensor gives 0, and bounds errors are
// stores of their own. So any value may be moved, shared, or computed and not used.
#ifndef TKC_STAGE_STAGE_H
#define TKC_STAGE_STAGE_H

#include "compiler/ir/facts.h"
#include "compiler/ir/kernel.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/roots.h"
#include "compiler/stage/stored.h"

// The memory of a parameter or of scratch, which each version of a tensor takes over in turn.
typedef struct Buffer {
  const char *name;
  int parameter; // -1 for scratch
  int alignment; // of element 0, in bytes
  const Tensor *first;
  const Expr *const *strides; // null if it is row-major with no gaps
  const Expr *scratch_offset; // in bytes, once scratch is laid out
  const char *purpose;        // for the report, if a schedule asked for this scratch
  bool is_seldom_set;         // a flag, so a range that waits on it is all but always empty
  bool crosses_a_loop;        // it is read across a loop's edge, where no pass sees the reader
  const Tensor *latest;       // the last overwriting version that has been placed, or null
} Buffer;

// Whether all that reads the buffer is among the stages that a pass is given.
static inline bool is_local_scratch(const Buffer *buffer) {
  return buffer->parameter < 0 && !buffer->crosses_a_loop;
}

typedef LIST(const Buffer *) BufferList;

static inline bool holds_buffer(BufferList list, const Buffer *buffer) {
  FOR_EACH (item, list)
    if (*item == buffer) return true;
  return false;
}

typedef enum {
  STORE_SET,
  STORE_ATOMIC, // combined with what is there by `combine`
  STORE_TOTAL,  // combined by `combine` over the rows of each group, into [group, column]
  STORE_FAULT,  // `value` is 0 or the number of a bounds error; there is no target
} StoreMode;

typedef struct {
  StoreMode mode;
  Op combine; // a reduction
  const Tensor *target;
  ExprList indices; // the rows; then the column, which threads share; then any that they do not
  const Expr *const *subscripts;
  const Expr *value, *condition;
  bool may_collide;    // two points may have the same subscripts
  bool is_provisional; // a later stage may store other values there, before any is read
} Store;

typedef struct Stage {
  ExprList rows; // each runs from 0 to an extent that is known at launch
  LIST(Store) stores;
  int groups;                      // if a store is a total, how many groups the rows are dealt into
  const char *note;                // for the report: why the stage stands alone
  const char *refusal;             // for the report too: why a better schedule did not take it
  bool runs_backward;              // its first blocks take its last tiles, if its layout allows
  const struct Schedule *schedule; // null leaves it to the layouts
  const void *form;                // what that schedule has found in it, or null
  const struct Division *division; // the planner's estimate, or null

  const struct LongRows *long_rows; // if not null, it lists its long ragged rows for later stages
  const Expr *live_rows;            // if not null, the first row stops here, which data decides

  // If not null, these stages do its work. They run once for each `pass` below `passes`; or, if
  // those are null, its schedule runs them all in one launch.
  const struct Stage *body;
  int body_count;
  const Expr *pass, *passes;

  // The user's loop that it is, or the first that it holds; else null. Such a stage has no stores.
  // The passes never meet one: each is given a run of statements between two loops' edges.
  const ForLoop *loop;

  // Stages that each block runs first, for as much of their rows as its own reads. What they store
  // never leaves shared memory.
  const struct Stage *steps;
  int step_count;

  // Once rows are joined, a reduction over some of them seems to need all. These truly do.
  const ExprMap *row_reductions;
} Stage;

typedef LIST(Stage) StageList;

static inline StageList stage_body(const Stage *stage) {
  return (StageList){(Stage *)stage->body, stage->body_count, stage->body_count};
}

// Planning a stage takes time that grows fast with how many of its reductions wait for each other.
enum { MOST_CHAINED_REDUCTIONS = 12 };

// What the passes over one specialised kernel share.
typedef struct Compilation {
  Ir *ir;
  Arena *arena;
  const Kernel *kernel;
  const Facts *facts;
  LIST(const char *) faults; // the message of each bounds error
  Stored *stored;
  StageList statements; // that are being placed, once epilogues are joined
  int tensor_count;
} Compilation;

// A new tensor in new scratch.
Tensor *scratch_tensor(Compilation *c, const char *name, Type type, int rank,
                       const Expr *const *shape);

// The same, shaped by `indices`, which start at 0, and defined as `value`.
Tensor *scratch_for(Compilation *c, const char *name, ExprList indices, const Expr *value);

// What an update makes of scratch, in the same memory.
const Tensor *updated_scratch(Compilation *c, const Tensor *tensor);

// The stage that stores a tensor's `value` at all its `indices`.
Stage defining_stage(Compilation *c, const Tensor *tensor);

// An index from 0 for each dimension.
ExprList spanning_indices(Ir *ir, const Tensor *tensor);

const Expr *tensor_offset(Ir *ir, const Tensor *tensor, const Expr *const *subscripts);
const Expr *tensor_holds(Ir *ir, const Tensor *tensor, const Expr *const *subscripts);
const Expr *tensor_elements(Ir *ir, const Tensor *tensor);

// Rewrites the store's expressions, but not its indices.
Store store_rewrite(Rewrite *with, const Store *store);
Stage stage_rewrite(Rewrite *with, const Stage *stage);

void store_roots(Arena *arena, const Store *store, ExprList *roots);
ExprList stage_roots(Arena *arena, const Stage *stage);
ExprList stage_nodes(Arena *arena, const Stage *stage); // each after its operands
ExprList stage_reads(Arena *arena, const Stage *stage);
bool stage_writes(const Stage *stage, const Tensor *tensor);
bool stage_writes_buffer(const Stage *stage, const Buffer *buffer);

// Whether it reads a version of a tensor that a stage which has been placed overwrites. Such a read
// is later turned to a copy, which a schedule that has taken the stage apart would not see.
bool stage_reads_overwritten(Arena *arena, const Stage *stage);

bool stage_has_rank(const Stage *stage);

// That of the first tensor that it stores.
const char *stage_name(const Stage *stage);

static inline Levels stage_row_levels(const Stage *stage) {
  return stage->rows.count > 0 ? ~(Levels)0 >> (MAX_LEVELS - stage->rows.count) : 0;
}

// Null if the store has one value for each row.
static inline const Expr *store_column(const Stage *stage, const Store *store) {
  return store->indices.count > stage->rows.count ? store->indices.items[stage->rows.count] : NULL;
}

static inline bool stores_along_rows(const Stage *stage) {
  FOR_EACH (store, stage->stores)
    if (store_column(stage, store)) return true;
  return false;
}

// A row reduction has one value for each row, and the threads of that row work it out together.
// Any other reduction is a loop in one thread.
static inline bool is_row_reduction(const Stage *stage, const Expr *expr) {
  return is_reduction(expr) && expr->needs == stage_row_levels(stage) &&
         (!stage->row_reductions || map_get(stage->row_reductions, expr));
}

// An Enter for the stage's work that threads share: all but the loops of single threads.
bool is_shared_work(const Expr *expr, const void *stage);

// Those under the roots, each after all that it depends on.
ExprList row_reductions_under(Arena *arena, const Stage *stage, ExprList roots);

static inline ExprList row_reductions(Arena *arena, const Stage *stage) {
  return row_reductions_under(arena, stage, stage_roots(arena, stage));
}

// Whether `expr` has one value for all the rows, though it may have been widened to seem otherwise.
bool is_common_to_rows(Arena *arena, const Stage *stage, const Expr *expr);
bool has_common_reduction(Arena *arena, const Stage *stage);

// The indices of the row reductions and the columns of the stores, each once.
ExprList stage_columns(Arena *arena, const Stage *stage);

#endif
