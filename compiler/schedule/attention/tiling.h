// Chooses an attention's skeleton, the size of its tiles, and into how many parts its keys are
// split.
#ifndef TKC_SCHEDULE_ATTENTION_TILING_H
#define TKC_SCHEDULE_ATTENTION_TILING_H

#include "compiler/schedule/attention/attention.h"

enum { ATTENTION_VARIANTS = 4 };

// Its `rows` are 0 if no tile fits in the GPU's shared memory.
AttentionTiling choose_tiling(Compilation *c, const Attention *attention);

// For the attention's tiling. 1 leaves the keys whole.
int choose_parts(Compilation *c, const Attention *attention);

// How many of those parts one block takes and combines.
int choose_teams(Compilation *c, const Attention *attention, int parts);

// Sets the teams and blocks of a cluster that does the work of about so many parts, and so saves
// the launch that would combine them. False, with nothing changed, if there is none.
bool choose_cluster(Compilation *c, Attention *attention, int parts);

// For one team.
int tiling_shared_bytes(const Attention *attention, AttentionTiling tiling);

const char *describe_attention(Arena *arena, const Attention *attention);

// How many teams a multiprocessor runs at once.
int resident_teams(Compilation *c, const Attention *attention);

// How many blocks the CUDA compiler is told to leave registers for.
int blocks_to_make_room_for(Ir *ir, const Attention *attention);

#endif
