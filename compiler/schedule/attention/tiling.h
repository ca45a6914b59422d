// Chooses a chain's skeleton, the size of its tiles, and into how many parts its keys are split.
#ifndef TKC_SCHEDULE_ATTENTION_TILING_H
#define TKC_SCHEDULE_ATTENTION_TILING_H

#include "compiler/schedule/attention/chain.h"

enum { CHAIN_VARIANTS = 4 };

// Its `rows` are 0 if no tile fits in the GPU's shared memory.
Tiling choose_tiling(Compilation *c, const Chain *chain);

// For the chain's tiling. 1 leaves the keys whole.
int choose_parts(Compilation *c, const Chain *chain);

// How many of those parts one block takes and combines.
int choose_teams(Compilation *c, const Chain *chain, int parts);

// For one team.
int tiling_shared_bytes(const Chain *chain, Tiling tiling);

const char *describe_chain(Arena *arena, const Chain *chain);

// How many teams a multiprocessor runs at once.
int resident_teams(Compilation *c, const Chain *chain);

#endif
