// An operand of a convolution depends on a position and a tap only through one sum of the two, so
// its windows overlap. It is packed as the image that they slide over, with its padding written out
// and its channels last. The last taps and the channels are then one run, which TMA takes whole.
#ifndef TKC_SCHEDULE_PRODUCT_WINDOWS_H
#define TKC_SCHEDULE_PRODUCT_WINDOWS_H

#include "compiler/schedule/product/product.h"

// Packs the image on `side`, and the filters on the other. False if it has no such windows.
bool pack_windows(const Product *p, int side, Stage *result, TensorList *made);

// The same, where runs would leave steps part empty, with the outermost window written out among
// the channels. The copy is larger, but the steps are fewer.
bool pack_folded_windows(const Product *p, int side, Stage *result, TensorList *made);

#endif
