// The epilogue of a product whose results are reduced in segments.
#ifndef TKC_SCHEDULE_PRODUCT_SEGMENT_EPILOGUE_H
#define TKC_SCHEDULE_PRODUCT_SEGMENT_EPILOGUE_H

#include "compiler/schedule/product/hooks.h"

// Gives the hook that tk::for_each_segment calls.
const Expr *emit_segment_epilogue(Tiled *t);

#endif
