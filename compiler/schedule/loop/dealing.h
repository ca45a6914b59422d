// Which indices a team's threads share out, and which each thread runs through. The choice of
// homes, the estimate and the lowering all follow these rules.
//
// A statement's loops open in the order of their levels, and a reduction is worked out as soon as
// the indices that it needs are known. At most one index around any expression is shared out.
#ifndef TKC_SCHEDULE_LOOP_DEALING_H
#define TKC_SCHEDULE_LOOP_DEALING_H

#include "compiler/schedule/loop/team.h"

enum { TERMS_AT_A_TIME = 32 }; // of a brief reduction that is too long to unroll

// The dimension of a state that the team shares out, or -1.
int dealt_dimension(const Team *team, const State *state);

typedef struct {
  const Store *store;
  const Expr *index; // that is shared out; with none, all the threads run through it all
  bool is_rolled;    // the loop over that index is not written out
} Dealing;

// `members` is 1 in a loop that is scanned, and otherwise the team's.
Dealing deal_statement(const Team *team, const Step *step, int members);

// A statement that reads each element of the part's state, and stores it in the same place.
Dealing deal_transfer(const Team *team, const State *state);

// For one that stands outside any index that is shared out.
bool is_dealt_reduction(const Team *team, const Expr *reduction, int members);

// How many neighbours a thread takes at a time, which move as one vector.
int dealt_run(const Team *team, const Expr *index);

// How many steps a thread takes along an index that so many share; 0 if that is not fixed.
int64_t fixed_steps(const Team *team, const Expr *index, int sharers);

// Whether the index's range is short and varies only with passes and other indices.
bool is_triangular(const Nest *nest, const Expr *index);
bool has_a_triangular_count(const Nest *nest, const Step *loop);

static inline bool is_a_triangular_loop(const Team *team, const Step *loop) {
  return team->nest->writes_out_triangles && has_a_triangular_count(team->nest, loop);
}

// Whether a loop of so many steps is unrolled, inside others that make `copies` of it.
bool is_unrolled(int64_t steps, int copies);

// Whether it differs between the parts that one team runs side by side.
bool differs_by_side(const Team *team, const Expr *expr);

// The team remembers them.
Visits visit_statement(const Team *team, const Step *step, int members);

// How many threads share the statements of `loop`, which may be null.
static inline int members_in(const Team *team, const Step *loop) {
  return loop && team->loops[loop->number].recurrence ? 1 : team->is.members;
}

#endif
