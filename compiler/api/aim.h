// Which GPUs code is planned for: a device, or rows of the table that a user names.
#ifndef TKC_API_AIM_H
#define TKC_API_AIM_H

#include "compiler/api/program.h"
#include "compiler/target/target.h"

typedef struct {
  Target target;
  bool arch_specific; // asked for by name, as in sm_90a
} Aim;

typedef LIST(Aim) AimList; // by falling architecture

// The device's target, held to the row that TKC_PLAN_AS names if that is set.
tk_status aim_at_gpu(const Gpu *gpu, Target *target);

// `archs` is a list such as "sm_80,sm_90a", and `card` a row that takes the place of its
// architecture's usual one. One of them may be null.
tk_status aim_at_names(Arena *arena, const char *archs, const char *card, AimList *aims);

#endif
