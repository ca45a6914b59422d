// How the states that a team keeps in shared memory lie there.
#ifndef TKC_SCHEDULE_LOOP_SHARED_H
#define TKC_SCHEDULE_LOOP_SHARED_H

#include "compiler/schedule/loop/team.h"

// Sets the team's `places`, and gives the bytes that a block then takes.
int64_t lay_out_shared(Team *team);

// A thread that moved its own record would touch a sector or a line by itself. So each warp moves
// all of its records together, through a relay in shared memory.
bool is_relayed(const Team *team, const State *state);

// From one thread's record to the next, in the relay of a computed type; 0 if it has none.
int relay_pitch(const Team *team, Type type);

#endif
