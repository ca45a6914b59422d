// Bounds errors on their way from a GPU to a caller. Each comes out of the next launch, copy or
// wait on its device. If that was for another stream, the next wait for its own stream gives it
// too, so that nobody takes spoiled outputs for good ones. One that nobody takes is printed at
// exit.
#ifndef TKC_RUNTIME_FAULTS_H
#define TKC_RUNTIME_FAULTS_H

#include "runtime/fault_board.h"

// `context` is current. Close the board even if this fails.
tk_status faults_open(Context *context, const Plan *plan, FaultBoard **board);

// The board's errors outlive it, and it stays open if a graph may still write to it. It may be
// null.
void faults_close(FaultBoard *board, bool captured);

// Call it before work is queued on `stream`. While there is no error, it takes no lock.
tk_status faults_before_work(int device, CUstream stream);

// Call it after a wait for `*stream`, or for all streams if that is null.
tk_status faults_after_wait(int device, const CUstream *stream);

// Whether this thread's latest failure was the bounds error of a stream other than its call's.
bool failure_is_foreign(void);

// For a stream that is being destroyed, whose handle a new one may get.
void faults_forget_stream(int device, CUstream stream);

#endif
