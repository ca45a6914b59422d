#include "compiler/python/call.h"

typedef struct {
  PyObject *hook;
  PyThreadState *suspended;
} Listener;

// An exception, such as KeyboardInterrupt, ends the tuning.
static bool tell_python(const tk_trial *trial, void *context) {
  Listener *listener = context;
  PyEval_RestoreThread(listener->suspended);
  PyObject *problem = trial->problem ? decode(trial->problem) : Py_NewRef(Py_None);
  PyObject *result =
      PyObject_CallFunction(listener->hook, "didNN", trial->progress, trial->candidate,
                            trial->seconds, decode(trial->report), problem);
  Py_XDECREF(result);
  listener->suspended = PyEval_SaveThread();
  return result != NULL;
}

PyObject *tune_call(PythonCall *call, const void *request) {
  const TuneRequest *asked = request;
  tk_stream stream = NULL;
  if (call->device.device_type != kDLCPU &&
      !framework_stream(call->framework, call->device, &stream))
    return NULL;
  Listener listener = {asked->hook, PyEval_SaveThread()};
  tk_tune_options options = {sizeof options, asked->seconds, tell_python, &listener};
  tk_tuning tuning = {.struct_size = sizeof tuning};
  tk_status status =
      tk_tune(call->self->kernel, call->args, call->count, stream, &options, &tuning);
  PyEval_RestoreThread(listener.suspended);
  if (PyErr_Occurred() || !succeeded(status)) return NULL;
  return Py_BuildValue("iiddN", tuning.winner, tuning.candidate_count, tuning.default_seconds,
                       tuning.best_seconds, PyBool_FromLong(tuning.saved));
}
