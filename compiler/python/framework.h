// An array library's tensors, memory and streams. tkc/_frameworks.py is the other half.
#ifndef TKC_PYTHON_FRAMEWORK_H
#define TKC_PYTHON_FRAMEWORK_H

#include "compiler/python/bridge.h"

// What one type of array needs. The members are described in tkc/_frameworks.py, and borrowed.
typedef struct {
  PyObject *object;                // None for a type that is no array, and then the rest is zero
  const struct Exchange *exchange; // or null
  PyObject *mode_tests, *mode_flags, *is_grad_enabled;
  PyObject *empty_on_current_gpu, *current_gpu, *dtypes;
  bool autograd, synchronous, allocates_on_gpu, stands_in;
} Framework;

// A tensor in use by a call.
typedef struct {
  DLTensor tensor;
  PyObject *array, *capsule; // references that view_release drops
} PythonView;

bool frameworks_init(void);

// All that follow raise when they give null or false. A framework lasts as long as the process.
const Framework *framework_of(PyTypeObject *type);
const Framework *framework_for_no_tensors(void);

// Views a caller's array, after checking that the kernel may use it so.
bool view_argument(const Framework *framework, PyObject *array, bool written, PythonView *view);
bool view_new_array(const Framework *framework, const tk_shape *shape, DLDevice device,
                    PythonView *view);
void view_release(PythonView *view);

bool framework_needs_gradient(const Framework *framework, PyObject *array, bool *needs);
bool framework_is_pinned(const Framework *framework, PyObject *array, bool *pinned);
bool framework_stream(const Framework *framework, DLDevice device, tk_stream *stream);
bool framework_note_write(const Framework *framework, PyObject *array);

#endif
