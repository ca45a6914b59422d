// What the printers of one CUDA function share. They decide only which operands are opaque.
#ifndef TKC_CUDA_PRINTER_H
#define TKC_CUDA_PRINTER_H

#include "compiler/cuda/names.h"
#include "compiler/cuda/signature.h"
#include "runtime/base/text.h"

typedef struct {
  Text *text;
  Names *names;
  const Signature *signature;
} Printer;

// With `exact`, its i64 arithmetic is known not to wrap.
void cuda_expression(Printer *printer, const Expr *expr, bool exact);

// Gives each local that it declares its final name.
void cuda_body(Printer *printer, Body body, int depth);

#endif
