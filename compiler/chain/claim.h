// Decides which statements run as chains.
#ifndef TKC_CHAIN_CLAIM_H
#define TKC_CHAIN_CLAIM_H

#include "compiler/fuse/fuse.h"

// A statement becomes: what its chain reads from scratch; the chain, unless it joins one among
// `placed`; what combines the chain's parts; and its bounds checks.
Recast recast_as_chain;

#endif
