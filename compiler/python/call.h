// Python's arguments as libtkc's.
#ifndef TKC_PYTHON_CALL_H
#define TKC_PYTHON_CALL_H

#include "compiler/python/framework.h"

typedef struct {
  PyObject ob_base;
  tk_program *program;
  tk_kernel *kernel;
  PyObject *owner; // keeps the program alive
  PyObject *slots; // name -> place among the parameters, then the sizes, then the type variables
} KernelObject;

typedef struct {
  const KernelObject *self;
  const tk_kernel_info *info;
  tk_arg *args; // the parameters, then the settings, with room for two more
  int count;
  PythonView *views;          // one for each parameter
  const Framework *framework; // of the tensors; null if there are none
  DLDevice device;            // the GPU of the first tensor that is on one, else the host
  bool uses_host_memory;
} PythonCall;

// Binds the arguments, of which any may be left out, and hands them to `use`.
PyObject *with_call(const KernelObject *self, PyObject *positional, PyObject *named,
                    PyObject *(*use)(PythonCall *call, const void *context), const void *context);

// Requires every input, and allocates the outputs that were left out.
bool complete_call(PythonCall *call);

// Does the same, runs the kernel, and gives its outputs.
PyObject *perform_call(PythonCall *call, const void *unused);

typedef struct {
  double seconds;
  PyObject *hook; // takes the progress, then the members of a tkc.Trial
} TuneRequest;

// Gives the members of a tkc.Tuning, but for its trials.
PyObject *tune_call(PythonCall *call, const void *request);

#endif
