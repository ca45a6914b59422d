#include "compiler/python/call.h"

enum { WORKSPACE_ALIGNMENT = 256 };

typedef struct {
  const PythonCall *call;
  PythonView workspace;
  PyThreadState *suspended;
} PythonLaunch;

static tk_role role_of(const PythonCall *call, int index) {
  return tk_kernel_parameter(call->self->kernel, index)->role;
}

// Outputs come last.
static int first_output(const PythonCall *call) {
  int index = call->info->parameter_count;
  while (index && role_of(call, index - 1) == TK_OUTPUT) index--;
  return index;
}

static bool check_inputs(const PythonCall *call, int inputs) {
  for (int i = 0; i < inputs; i++)
    if (call->args[i].kind == TK_ARG_NONE)
      return raise_argument("argument '%s' is missing from the call of %s",
                            tk_kernel_parameter(call->self->kernel, i)->name,
                            call->info->signature);
  return true;
}

// This comes before the kernel runs, so that a framework's refusal leaves the tensor as it was.
static bool note_writes(const PythonCall *call) {
  for (int i = 0; i < call->info->parameter_count; i++)
    if (call->views[i].array && role_of(call, i) != TK_INPUT &&
        !framework_note_write(call->framework, call->views[i].array))
      return blame_argument(tk_kernel_parameter(call->self->kernel, i)->name);
  return true;
}

static bool allocate_outputs(PythonCall *call, int first) {
  int count = call->info->parameter_count;
  while (first < count && call->views[first].array) first++;
  if (first == count) return true;
  tk_shape shapes[(unsigned)count];
  if (!succeeded(tk_infer(call->self->kernel, call->args, call->count, shapes, NULL))) return false;
  if (!call->framework && !(call->framework = framework_for_no_tensors())) return false;
  for (int i = first; i < count; i++) {
    if (call->views[i].array) continue;
    if (!view_new_array(call->framework, &shapes[i], call->device, &call->views[i])) {
      // Running out of memory stays the framework's own exception, which callers know to catch.
      if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
      return blame_argument(tk_kernel_parameter(call->self->kernel, i)->name);
    }
    call->args[i] = tk_tensor_arg(&call->views[i].tensor);
  }
  return true;
}

// The framework's allocator is ordered on its current stream, so the memory may go back to it as
// soon as the launch is queued.
static void *allocate_workspace(size_t bytes, void *context) {
  PythonLaunch *launch = context;
  tk_shape shape = {TK_U8, 1, {(int64_t)bytes + WORKSPACE_ALIGNMENT}};
  if (!view_new_array(launch->call->framework, &shape, launch->call->device, &launch->workspace))
    return NULL;
  char *start = (char *)launch->workspace.tensor.data + launch->workspace.tensor.byte_offset;
  return start + -(uintptr_t)start % WORKSPACE_ALIGNMENT;
}

// To drop the GIL for every launch would cost a busy process a switch of threads each time.
static void drop_gil_while_compiling(bool compiling, void *context) {
  PythonLaunch *launch = context;
  if (compiling)
    launch->suspended = PyEval_SaveThread();
  else
    PyEval_RestoreThread(launch->suspended);
}

static bool launch_on_gpu(PythonCall *call) {
  tk_stream stream;
  if (!framework_stream(call->framework, call->device, &stream)) return false;
  PythonLaunch launch = {.call = call};
  if (call->framework->allocates_on_gpu)
    call->args[call->count++] = tk_allocator_arg(allocate_workspace, &launch);
  call->args[call->count++] = tk_compile_hook_arg(drop_gil_while_compiling, &launch);
  tk_status status = tk_launch(call->self->kernel, call->args, call->count, stream);
  // No stream orders the host's use of pinned memory, or its allocator's.
  if (status == TK_OK && (call->framework->synchronous || call->uses_host_memory)) {
    PyThreadState *suspended = PyEval_SaveThread();
    status = tk_wait(call->device.device_id, stream);
    PyEval_RestoreThread(suspended);
  }
  bool launched = !PyErr_Occurred() && succeeded(status);
  view_release(&launch.workspace);
  return launched;
}

// Runs Python's signal handlers. An exception, such as KeyboardInterrupt, ends the evaluation.
static bool handle_signals(void *context) {
  PyThreadState **suspended = context;
  PyEval_RestoreThread(*suspended);
  bool raised = PyErr_CheckSignals() != 0;
  *suspended = PyEval_SaveThread();
  return raised;
}

static bool evaluate_on_host(PythonCall *call) {
  PyThreadState *suspended = PyEval_SaveThread();
  call->args[call->count++] = tk_interrupt_arg(handle_signals, (void *)&suspended);
  tk_status status = tk_evaluate(call->self->kernel, call->args, call->count);
  PyEval_RestoreThread(suspended);
  return !PyErr_Occurred() && succeeded(status);
}

static PyObject *outputs_of(const PythonCall *call, int first) {
  int count = call->info->parameter_count - first;
  if (count < 2) return Py_NewRef(count ? call->views[first].array : Py_None);
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++)
    PyTuple_SetItem(tuple, i, Py_NewRef(call->views[first + i].array));
  return tuple;
}

bool complete_call(PythonCall *call) {
  int first = first_output(call);
  return check_inputs(call, first) && allocate_outputs(call, first);
}

PyObject *perform_call(PythonCall *call, const void *unused) {
  (void)unused;
  int first = first_output(call);
  bool ran = check_inputs(call, first) && note_writes(call) && allocate_outputs(call, first) &&
             (call->device.device_type == kDLCPU ? evaluate_on_host(call) : launch_on_gpu(call));
  return ran ? outputs_of(call, first) : NULL;
}
