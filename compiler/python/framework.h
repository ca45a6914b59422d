// An array library's tensors, memory and streams. tkc/_frameworks.py is the other half.
#ifndef TKC_PYTHON_FRAMEWORK_H
#define TKC_PYTHON_FRAMEWORK_H

#include "compiler/python/bridge.h"

typedef struct {
  PyObject *object;
  const struct Exchange *exchange;    // DLPack's C exchange API, or null
  PyObject *is_tracing, *watch_flags; // borrowed from the object
  bool autograd, synchronous, allocates_on_gpu;
} Framework;

// A tensor in use by a call.
typedef struct {
  DLTensor tensor;
  PyObject *array, *capsule; // references that view_release drops
} View;

bool frameworks_init(void);

// All that follow raise when they give null or false. A framework lasts as long as the process.
const Framework *framework_of(PyTypeObject *type);
const Framework *framework_for_no_tensors(void);

// Views a caller's array, after checking that the kernel may use it so.
bool view_argument(const Framework *framework, PyObject *array, bool written, View *view);
bool view_new_array(const Framework *framework, const tk_shape *shape, DLDevice device, View *view);
void view_release(View *view);

// Whether a tracer or a transform may be following the framework's operations. If so, the second
// refuses an array whose use by a kernel would escape it.
bool framework_is_watched(const Framework *framework, bool *watched);
bool framework_vet_watched(const Framework *framework, PyObject *array);

bool framework_is_pinned(const Framework *framework, PyObject *array, bool *pinned);
bool framework_stream(const Framework *framework, DLDevice device, tk_stream *stream);
bool framework_note_write(const Framework *framework, PyObject *array);

#endif
