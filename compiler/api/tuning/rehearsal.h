// A call whose written tensors are replaced by copies, so that plans can be run and compared
// without changing anything of the caller's.
#ifndef TKC_API_TUNING_REHEARSAL_H
#define TKC_API_TUNING_REHEARSAL_H

#include "compiler/api/binding/bind.h"

typedef struct {
  int device;
  tk_stream stream;
  tk_arg *args;
  int count;
  LIST(struct Copy *) copies;
  tk_program *comparisons;
  int64_t *differences; // on the device
} Rehearsal;

// Call it inside arena_run, on a rehearsal that has only its device and stream. `args` are those
// of `binding`. Close it even if this fails.
tk_status rehearsal_open(Rehearsal *rehearsal, Arena *arena, const Binding *binding,
                         const tk_arg *args, int count);
void rehearsal_close(Rehearsal *rehearsal);

// Gives each inout its first contents again, and fills each output with NaN.
tk_status rehearsal_reset(const Rehearsal *rehearsal);

// Takes what the copies hold now as the right answer.
tk_status rehearsal_keep(const Rehearsal *rehearsal);

// The name of a tensor that differs from that answer by more than rounding, or null.
tk_status rehearsal_compare(const Rehearsal *rehearsal, const char **differing);

#endif
