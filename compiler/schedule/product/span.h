// Which terms a tile of a contraction needs. A mask on the results may leave it none, and a range
// that depends on the results leaves it some, of which the first and last are for some rows only.
#ifndef TKC_SCHEDULE_PRODUCT_SPAN_H
#define TKC_SCHEDULE_PRODUCT_SPAN_H

#include "compiler/schedule/product/tiling.h"

// These are in the stage's indices, and are the same at every point of a tile. Terms count from the
// start of the depth.
typedef struct {
  const Expr *is_needed;     // false only if no result uses the sums
  IndexBounds terms;         // that any result has; nulls if the product has no range
  IndexBounds common[SIDES]; // that are within the side's own range for all of its rows
} TileSpan;

// Sets `p->range` and `p->ranges` if the one index of `p->depth` has a range that is not the same
// for all results, or `*term` has a guard that comes to one. That index is then replaced, there and
// in `*term`, by one whose range holds them all. False if there is no such range.
bool take_range(Product *p, const Expr **term);

// Once the sides are known. False unless the range is where one for each side overlap.
bool divide_range(Product *p);

// Whether the range differs within a tile.
bool has_sloping_range(const Product *p);

// A guess at the mean length of the range.
double expected_terms(const Product *p);

// Whether any result may do without the sums.
bool has_masked_results(const Product *p);

TileSpan tile_span(const Product *p, const TileAxes *sides);

// Estimates of what the tiles need.
typedef struct {
  double share;               // of the tiles, that have terms
  double mean_steps, longest; // of those tiles, in steps of `step` terms; 0 with no range
  double masked_steps;        // the mean number of steps that mask, counted for each side
} SpanSurvey;

SpanSurvey survey_spans(const Product *p, const TileAxes *sides, int step);

// The share of all terms that flat tiles of these lengths take. Those at a range's edge count more.
double needed_share(const Product *p, const int *lengths);

#endif
