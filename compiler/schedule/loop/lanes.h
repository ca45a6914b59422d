// Where the lanes of a warp fall when they make an access together, found by trying it.
#ifndef TKC_SCHEDULE_LOOP_LANES_H
#define TKC_SCHEDULE_LOOP_LANES_H

#include "compiler/schedule/loop/team.h"

typedef struct {
  double lines, sectors;
} LaneSpread;

// For a visit to a read of the GPU's memory.
LaneSpread spread_in_memory(const Team *team, const Visit *visit);

// How many turns shared memory takes to serve `vector` neighbouring elements to each lane.
double turns_of_banks(const Team *team, const Visit *visit, int vector);

#endif
