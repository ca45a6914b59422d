// The slices of small arguments that each part has to itself, which can be kept on chip like state.
#ifndef TKC_SCHEDULE_LOOP_SLICES_H
#define TKC_SCHEDULE_LOOP_SLICES_H

#include "compiler/schedule/loop/nest.h"

// Makes a state of each such input that is read again and again, or that is a record. False if
// there is none, and no state that comes in or goes out is a record either.
bool fetch_slices(Nest *nest);

// Whether each part has a few neighbouring elements of it, as with a batch of small matrices.
bool is_a_record(const Nest *nest, const State *state);

#endif
