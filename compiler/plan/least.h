// The least work and traffic that some stages need, to hold a measured time against. Each is 0 if
// it depends on a size that is left to run time, on data, or on how much a mask hides.
#ifndef TKC_PLAN_LEAST_H
#define TKC_PLAN_LEAST_H

#include "compiler/stage/stage.h"

// Floating-point operations, counting a value once however often it is used.
double least_operations(Ir *ir, StageList stages);

// Each element of the arguments that is read and each that is written, once.
double least_bytes(Ir *ir, StageList stages);

// In microseconds, at the target's highest rates. With `with_scratch`, its traffic counts too.
double least_time(const Compilation *c, StageList stages, bool with_scratch);

#endif
