// The type tkc._native.Kernel, which tkc.Kernel extends. tkc/_native.pyi lists its methods.
#ifndef TKC_PYTHON_KERNEL_H
#define TKC_PYTHON_KERNEL_H

#include "compiler/python/bridge.h"

#define PROGRAM_CAPSULE "tkc.program"

extern PyType_Spec kernel_spec;

#endif
