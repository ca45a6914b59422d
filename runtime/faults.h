// Where kernels leave bounds errors: words of pinned host memory, which cost a launch nothing until
// there is a fault, and which the host can read without waiting.
#ifndef TKC_RUNTIME_FAULTS_H
#define TKC_RUNTIME_FAULTS_H

#include "runtime/context.h"
#include "runtime/plan.h"

#include <stdatomic.h>

enum { FAULT_WORDS = 64 };

// One plan's words, one for each stream, so that an error reaches the caller who caused it. Word 0
// is for graphs, which replay on any stream, and for streams that come when the rest are taken.
typedef struct FaultBoard {
  struct FaultBoard *next;
  const Plan *plan;
  atomic_int *words;
  atomic_uintptr_t streams[FAULT_WORDS];
} FaultBoard;

// `context` is current, and `board` zeroed. Close the board even if this fails.
tk_status faults_open(FaultBoard *board, Context *context, const Plan *plan);

// A graph that outlives the board may still write to its words.
void faults_close(FaultBoard *board, Context *context, bool captured);

atomic_int *faults_word(FaultBoard *board, CUstream stream, bool capturing);

// Clears the errors of `*stream`, or of every stream if that is null, and reports one of them.
tk_status faults_collect(Context *context, const CUstream *stream);

#endif
