// The stage graph as text, for `--emit stages`.
#ifndef TKC_STAGE_PRINT_H
#define TKC_STAGE_PRINT_H

#include "compiler/stage/stage.h"
#include "runtime/base/text.h"

void print_stages(Text *text, const Kernel *kernel, StageList stages);

#endif
