// Kernels as custom calls of XLA, which is how JAX runs them under jit.
#ifndef TKC_PYTHON_XLA_H
#define TKC_PYTHON_XLA_H

#include "compiler/python/call.h"

// Keeps a call's kernel, scalars and settings for good, under the int64_t at `key`. A custom call
// names that in its one attribute, and brings the tensors: the inputs, and then the outputs.
PyObject *register_with_xla(PythonCall *call, const void *key);

// Capsules of the custom call's handlers: for the host, and for a GPU.
PyObject *xla_handlers(PyObject *module, PyObject *unused);

#endif
