// The patches whose windows meet no border. They get code of their own, in which the simplifier has
// folded every test, clamp, wrap and cut range, whatever its spelling.
#ifndef TKC_SCHEDULE_WINDOW_INTERIOR_H
#define TKC_SCHEDULE_WINDOW_INTERIOR_H

#include "compiler/schedule/window/patch.h"

typedef struct {
  const Expr *all[MOST_AXES], *interior[MOST_AXES]; // the patches' numbers, as indices by row
  double share;                                     // of warps that are wholly in the interior
} PatchNumbers;

PatchNumbers number_patches(Ir *ir, const PipelineStep *step, PatchShape shape);

#endif
