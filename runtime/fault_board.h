// Where kernels leave bounds errors: words of pinned host memory, which cost a kernel nothing until
// there is a fault, and which the host can read without waiting. A context's words lie together, so
// that every launch can afford to look at them all.
#ifndef TKC_RUNTIME_FAULT_BOARD_H
#define TKC_RUNTIME_FAULT_BOARD_H

#include "runtime/context.h"
#include "runtime/plan.h"

// One plan's messages and words. It has a word for each stream, and one for ANY_STREAM: for graphs,
// which replay anywhere, and for streams that come when the rest are taken.
typedef struct FaultBoard FaultBoard;

enum { ANY_STREAM = 0 };

// Null and 1 both name the default stream.
static inline uintptr_t stream_key(CUstream stream) { return stream ? (uintptr_t)stream : 1; }

// These two take no lock and no heap memory. The word is an address for the device.
void *board_word(FaultBoard *board, uintptr_t stream);
bool boards_show_fault(int device);

// The rest must not run at the same time as each other.

// `context` is current. Close the board even if this fails.
tk_status board_open(Context *context, const Plan *plan, FaultBoard **opened);
void board_close(FaultBoard *board);

// Hands each fault to `keep`, and clears it if that succeeds.
tk_status boards_drain(tk_status (*keep)(int device, uintptr_t stream, const char *message));

// Whether a kernel on the device could still leave a fault.
bool boards_are_open(int device);

#endif
