// The schedules that need only a layout. Each gives one for any stage of its kind.
#ifndef TKC_SCHEDULE_LAYOUT_LAYOUTS_H
#define TKC_SCHEDULE_LAYOUT_LAYOUTS_H

#include "compiler/schedule/layout/axes.h"
#include "compiler/stage/long_rows.h"

// What they all choose from.
typedef struct {
  Compilation *c;
  const Stage *stage;
  AccessList accesses;
  const Expr *column; // the one with the most traffic along it; null for a map
  int variant;
  int *variant_count; // the most that any choice has had
} Survey;

Survey survey_stage(Compilation *c, const Stage *stage);

// Which of a layout's `count` variants to take. Number 0 is the default.
static inline int pick_variant(const Survey *survey, int count) {
  if (*survey->variant_count < count) *survey->variant_count = count;
  return survey->variant % count;
}

// Whether neighbouring threads should take neighbouring rows, rather than share one.
bool goes_down_columns(const Survey *survey);

// Each point stands alone.
Layout map_layout(const Survey *survey);

// What Layout.store_alignment should be for a last axis over `run`: 0 if the first store's runs are
// aligned as they are, or cannot be.
int store_alignment_needed(const Survey *survey, ExprList run);

// For a map that reads along one axis and writes along another. False if it does not.
bool transposing_layout(const Survey *survey, ExprList order, Layout *layout);

// The last few of `order`, which are short and have few points in all.
ExprList elements_of_a_point(Ir *ir, ExprList order);

// For a map that has such indices, and treats their values differently. A thread takes them
// all, for as many points as make whole vectors. False if the stage is no such map.
bool interleaved_layout(const Survey *survey, ExprList order, Layout *layout);

// For a map that broadcasts over long rows whose pitch is odd. Each row's vectors start early,
// where they are aligned. False if the stage is no such map.
bool peeled_map_layout(const Survey *survey, ExprList order, Layout *layout);

// Neighbouring threads share a row.
Layout row_layout(const Survey *survey);

// Starting each row's vectors a little early aligns this read's, since its tensor is aligned; or
// null.
const Expr *read_to_peel(const Survey *survey);

// Whether streaming would go through the row more than once.
bool needs_row_again(const Survey *survey);

// Whether a row's threads overwrite what each other read, so that only row_layout will do.
bool must_hold_rows(const Survey *survey);

// The longest row that row_layout holds in registers.
int64_t longest_resident_row(const Survey *survey);

// Neighbouring threads take neighbouring rows, as the data lies along those.
Layout column_layout(const Survey *survey);

// Whether that layout holds whole columns in registers, for a stage that needs them again.
bool holds_columns(const Survey *survey);

// Whether data gives the rows their lengths, and those may differ enough for ragged_layout to pay.
bool deals_by_length(const Survey *survey);

// Each row gets lanes in proportion to its terms.
Layout ragged_layout(const Survey *survey);

// How many stay to go through a list, whose length only the GPU knows.
int blocks_for_listed_rows(const Survey *survey, const Layout *layout);

// For a stage with that layout. False if no row can be long enough to be taken in parts.
bool limits_for_long_rows(const Survey *survey, RowLimits *limits);

// A stage that overwrites what it reads cannot leave rows to later ones. This is what its longest
// ragged row is likely to take, or 0 for any other stage.
double time_of_an_undivided_row(const Survey *survey);

// The rows that share all that is read along the column, if they are many.
ExprList paired_rows(const Survey *survey);

// For a stage that has such rows.
Layout pairwise_layout(const Survey *survey);

// The rows that no column's range depends on, in the order of memory.
ExprList rows_free_of_columns(const Survey *survey);

// A scatter's features go to neighbouring threads, whatever order its subscripts are read in.
ExprList with_features_last(const Survey *survey, ExprList order);

// For a scatter in which each item updates a few places. Neighbouring threads take the places that
// lie side by side, which L2 then updates as one, and each thread takes the others. False if the
// stage is no such scatter.
bool spreading_layout(const Survey *survey, ExprList order, Layout *layout);

// Gives a layout private copies of the targets of atomic updates, where those pay, and has warps
// combine their updates where those may meet.
void relieve_atomics(const Survey *survey, Layout *layout);

// Enough threads to keep the memory busy.
static inline double threads_to_fill(const Compilation *c) {
  return 1024.0 * c->facts->target.multiprocessors;
}

#endif
