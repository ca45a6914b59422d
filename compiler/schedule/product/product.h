// A contraction is a reduction whose term joins an operand that does not vary along some of the
// result's indices with one that does not vary along others. So a tile of results shares its reads.
#ifndef TKC_SCHEDULE_PRODUCT_PRODUCT_H
#define TKC_SCHEDULE_PRODUCT_PRODUCT_H

#include "compiler/stage/stage.h"
#include "compiler/transform/mask.h"

enum { LEFT, RIGHT, SIDES };
enum { MOST_SIBLINGS = 4 };
enum { LONGEST_UNBROKEN_SUM = 1 << 16 }; // a main loop with more terms keeps subtotals
enum { SHORTEST_TF32_SIDE = 48 };        // below this, memory sets the pace of plain f32 too

typedef struct {
  ExprList indices;  // that only this side uses; a vector, which is on the left, has none
  ExprList operands; // the largest parts of the terms that do not use the other side's indices
  ExprList scales;   // on the tensor cores, what multiplies each operand's sums in a `block`
  IndexBounds range; // the part of the product's range that does not use them either
} ProductSide;

// Each list of indices has the one with the shortest stride last.
typedef struct Product {
  Compilation *c;
  Ir *ir;
  const Stage *stage;
  ExprList reductions, terms; // siblings, each a nest over `depth`
  ExprList others;            // the stage's other reductions
  ExprList batch, depth;
  ProductSide sides[SIDES];
  // The type in which the tensor cores take an operand: one of 8 or 16 bits that holds it exactly,
  // or f32 for TF32. Term i is then the one left operand times right operand i, times their scales.
  // Otherwise TYPE_COUNT.
  Type format;
  int block; // how many terms share their scales: 32, 64 or 128; 0 if there are none
  // A product over the same tiles whose sums this one's start from, and their scale; or nulls.
  const struct Product *addend;
  const Expr *addend_scale;
  // The part of the one index of `depth` that a result sums, if they differ in that; or nulls.
  IndexBounds range;
  // If not 0, the epilogue reduces so many neighbouring columns together, as `segments` describes.
  int segment;
  const struct Segments *segments;
  // If not 0, a step's terms and the columns are in so many blocks, as diagonal.h describes.
  int diagonal_blocks;
} Product;

// False if the stage holds none. `*note` may then say what stood in the way.
bool find_product(Compilation *c, const Stage *stage, Product *product, const char **note);

// The same for one whose range is not the same for all results. Of the tensor cores, only
// `wgmma` takes those, and in 16 bits.
bool find_ranged_product(Compilation *c, const Stage *stage, Product *product);

static inline bool has_range(const Product *p) { return p->range.first; }

static inline bool suits_tensor_cores(const Product *p) { return p->format != TYPE_COUNT; }

// How many terms the tensor cores take in one step of a main loop: 128 bytes of them.
static inline int step_terms(const Product *p) { return 128 / type_info[p->format].bytes; }

// The tensor cores transpose only 16-bit operands. Others must lie along the depth.
static inline bool can_transpose_operands(const Product *p) { return type_is_half(p->format); }

Product with_sides_swapped(const Product *p);
double shortest_side(const Product *p);

// The term of a nest of one reduction, whose indices are added to `depth`.
const Expr *nest_term(Arena *arena, const Expr *reduction, ExprList *depth);
const Expr *nest_over(Ir *ir, Op reduction, ExprList depth, const Expr *term);

// The nest of `term` over the product's depth, within its range.
const Expr *product_nest(const Product *p, Op reduction, const Expr *term);

static inline bool uses_side(const Product *p, const Expr *expr, int side) {
  return expr->uses & levels_of(p->sides[side].indices);
}

// An Enter, whose context is a product.
bool uses_both_sides(const Expr *expr, const void *product);

static inline const Expr *innermost(ExprList indices) { return indices.items[indices.count - 1]; }

#endif
