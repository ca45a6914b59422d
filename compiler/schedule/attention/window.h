// A window is a short range of keys that slides with the query, as in k[y + i, x + j]. No two
// queries then have the same keys, so they fill no tile. Counted from the start of their tensor
// instead, the keys are the same for all, and the window becomes a mask.
#ifndef TKC_SCHEDULE_ATTENTION_WINDOW_H
#define TKC_SCHEDULE_ATTENTION_WINDOW_H

#include "compiler/schedule/attention/attention.h"

// The rows with which the subscripts of `key` in `keys` slide; none if there is no window.
Levels sliding_rows(Ir *ir, const Expr *keys, const Expr *key);

typedef struct {
  const Expr *key;    // over every place that a window covers; null if there is no window
  const Expr *inside; // whether the row's window has that place
  Rewrite *to_digits, *to_places;
} KeyWindow;

KeyWindow find_window(Ir *ir, const Expr *keys, const Expr *key);

// `expr`, which may be null, in terms of the window's key.
const Expr *at_places(const KeyWindow *window, const Expr *expr);

// Gives the attention the window's key, and masks its hooks. Its matrices are left as they are.
void mask_by_window(Ir *ir, const KeyWindow *window, Attention *attention);

// A window may be written as nested ranges too, as in sum[y - 3 <= i <= y + 3, x - 3 <= j <= x +
// 3]. Makes masks of those, so that the nest can be joined into one key.
Stage mask_nested_ranges(Ir *ir, const Stage *stage);

#endif
