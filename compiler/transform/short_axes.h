// Writes out a statement's short reductions, and the short axes that share them. Each point of the
// other axes is then one thread's straight-line code, in which equal reads are one, and a choice or
// a table that those axes subscript folds.
#ifndef TKC_TRANSFORM_SHORT_AXES_H
#define TKC_TRANSFORM_SHORT_AXES_H

#include "compiler/stage/stage.h"

// `statement` is normalised. False unless it has reductions, all short, whose code is small enough.
bool write_out_short_axes(Ir *ir, const Stage *statement, Stage *written);

// Where a map chooses by which half of a row it is in, as a rotary embedding does, gives each half
// its stores over half the row. False if it does not.
bool halve_row(Ir *ir, const Stage *statement, Stage *halved);

// The same, but only for a definition whose halves then share reads.
bool pair_halves(Ir *ir, const Stage *statement, Stage *paired);

// For features that are gathered at a few corners, under or around another reduction, as where an
// image is sampled at many points. Writing out the corners leaves one column. False if it has none.
bool write_out_corners(Ir *ir, const Stage *statement, Stage *written);

// For a long reduction at a few lags, as in `sum[c](a[c, j] * b[c, j + s])`. With a store for each
// lag, a thread's reductions share their loads. False if it is none.
bool write_out_lags(Ir *ir, const Stage *statement, Stage *written);

#endif
