// Puts a copy between a statement and the elements that it both reads and replaces.
#ifndef TKC_SCHEDULE_LOOP_COPIES_H
#define TKC_SCHEDULE_LOOP_COPIES_H

#include "compiler/schedule/loop/nest.h"

// The nest has its parts.
void remove_hazards(Nest *nest);

#endif
