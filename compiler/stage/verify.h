// The rules of a stage graph, which every pass may rely on and must keep.
#ifndef TKC_STAGE_VERIFY_H
#define TKC_STAGE_VERIFY_H

#include "compiler/stage/stage.h"

// TK_ERROR_INTERNAL, naming the `pass` that made the graph, the stage and the rule, if one is
// broken.
tk_status verify_stages(const Compilation *c, StageList stages, const char *pass);

#endif
