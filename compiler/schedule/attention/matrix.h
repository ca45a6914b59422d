// The three matrices of an attention: whether they can be read where they lie, and how.
#ifndef TKC_SCHEDULE_ATTENTION_MATRIX_H
#define TKC_SCHEDULE_ATTENTION_MATRIX_H

#include "compiler/schedule/attention/attention.h"

// Whether `matrix.read` is a read whose rows can be copied 16 bytes at a time.
bool lies_in_rows(Ir *ir, Matrix matrix);

// The subscripts of the first element of a row.
const Expr *const *row_start(Ir *ir, Matrix matrix);

typedef struct {
  View view;
  const Expr *corner[MAX_MAP_RANK]; // of the box whose first row is at the index `down`
} MatrixBoxes;

// For boxes of `rows` rows. Null if TMA can fetch them; otherwise why not, to follow the tensor's
// name.
const char *find_boxes(Ir *ir, Matrix matrix, const Expr *down, int rows, MatrixBoxes *boxes);

#endif
