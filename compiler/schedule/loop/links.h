// A value costs little to keep on chip, so the statements of a chain give up whatever they would
// work out or gather more than once to statements of their own.
#ifndef TKC_SCHEDULE_LOOP_LINKS_H
#define TKC_SCHEDULE_LOOP_LINKS_H

#include "compiler/stage/stage.h"

StageList make_links(Compilation *c, StageList statements, double problems);

#endif
