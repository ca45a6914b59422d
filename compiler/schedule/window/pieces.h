// Groups a patch's reads into the aligned vectors that hold them, each of which is loaded once. A
// vector lies wholly inside its tensor or wholly outside, so one test serves all its elements.
#ifndef TKC_SCHEDULE_WINDOW_PIECES_H
#define TKC_SCHEDULE_WINDOW_PIECES_H

#include "compiler/schedule/window/patch.h"

typedef struct Piece {
  const Tensor *tensor;
  const Expr *subscripts[MAX_RANK]; // of element 0
  int run_dimension;                // with those after it, it is one run of memory
  int width;                        // a power of two
  unsigned used;                    // a bit for each element
  const Expr *holder;               // its registers, once it is loaded
  const void *scope;                // where they are declared
} Piece;

typedef struct {
  Piece *piece;
  int at;
} PieceElement;

// Sets the patch's `pieces` and `elements`. The last step's patches have `points`.
void find_pieces(const Pipeline *pipeline, Patch *patch, const int *points);

// The part of a piece that has to be loaded: `*width` elements from the one that it gives.
int piece_start(const Piece *piece, int *width);

// Whether the piece lies in its tensor.
const Expr *piece_is_inside(Ir *ir, const Piece *piece);

#endif
