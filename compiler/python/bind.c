#include "compiler/python/call.h"

enum { SPARE_ARGS = 2 };

// Takes a value that is not one of Python's own to tkc._values, which gives one that is.
static PyObject *simplified(const char *function, PyObject *value) {
  PyObject *convert = package_member("tkc._values", function);
  return convert ? PyObject_CallFunctionObjArgs(convert, value, NULL) : NULL;
}

static bool bind_scalar(PyObject *value, tk_arg *arg) {
  if (PyBool_Check(value)) {
    *arg = tk_bool_arg(value == Py_True);
  } else if (PyLong_Check(value)) {
    *arg = tk_int_arg(PyLong_AsLongLong(value));
  } else if (PyFloat_Check(value)) {
    *arg = tk_float_arg(PyFloat_AsDouble(value));
  } else {
    PyObject *plain = simplified("plain_number", value);
    if (plain) bind_scalar(plain, arg);
    Py_XDECREF(plain);
  }
  return !PyErr_Occurred();
}

// A number in the place of an output is most likely meant for a size.
static bool refuse_as_tensor(const PythonCall *call, int index, PyObject *value) {
  bool may_be_size = PyLong_Check(value) && call->info->size_count &&
                     tk_kernel_parameter(call->self->kernel, index)->role == TK_OUTPUT;
  PyObject *type = PyObject_GetAttrString((PyObject *)Py_TYPE(value), "__name__");
  if (type)
    raise_argument("it is a tensor, so it takes an array, not `%S`%s", type,
                   may_be_size ? "; a size is given by its name" : "");
  Py_XDECREF(type);
  return false;
}

static bool bind_tensor(PythonCall *call, int index, PyObject *array, bool written) {
  const Framework *framework = framework_of(Py_TYPE(array));
  if (!framework) return false;
  if (framework->object == Py_None) return refuse_as_tensor(call, index, array);
  if (call->framework && call->framework->object != framework->object)
    return raise_argument("it is from %S, and an earlier tensor is from %S", framework->object,
                          call->framework->object);
  PythonView *view = &call->views[index];
  if (!view_argument(framework, array, written, view)) return false;
  DLDevice device = view->tensor.device;
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost)
    call->uses_host_memory = true;
  else if (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged)
    return raise_argument("it is neither in host memory nor on a CUDA device");
  else if (call->device.device_type == kDLCPU)
    call->device = (DLDevice){kDLCUDA, device.device_id};
  call->framework = framework;
  call->args[index] = tk_tensor_arg(&view->tensor);
  return true;
}

static bool bind_parameter(PythonCall *call, int index, PyObject *value) {
  const tk_parameter *parameter = tk_kernel_parameter(call->self->kernel, index);
  if (call->args[index].kind != TK_ARG_NONE)
    return raise_argument("argument '%s' is given twice", parameter->name);
  bool bound =
      value == Py_None ||
      (parameter->role == TK_SCALAR ? bind_scalar(value, &call->args[index])
                                    : bind_tensor(call, index, value, parameter->role != TK_INPUT));
  return bound || blame_argument(parameter->name);
}

static bool refuse_as_size(void) {
  return raise_argument("a size is an integer, 'dynamic', 'static' or bounds such as '1..8192'");
}

static bool read_mark(const char *name, PyObject *value, tk_arg *arg) {
  const char *mark = PyUnicode_AsUTF8AndSize(value, NULL);
  if (!mark) return false;
  int end = 0;
  *arg = tk_bounds_arg(name, 0, 0);
  if (!strcmp(mark, "dynamic"))
    *arg = tk_dynamic_arg(name);
  else if (!strcmp(mark, "static"))
    *arg = tk_static_arg(name);
  // NOLINTNEXTLINE(cert-err34-c): 18 digits cannot overflow
  else if (sscanf(mark, "%18" SCNd64 "..%18" SCNd64 "%n", &arg->as.bounds.least,
                  &arg->as.bounds.most, &end) != 2 ||
           mark[end])
    return refuse_as_size();
  return true;
}

static bool bind_size(PythonCall *call, const char *name, PyObject *value) {
  tk_arg *arg = &call->args[call->count++];
  if (PyUnicode_Check(value))
    read_mark(name, value, arg);
  else if (PyIndex_Check(value))
    *arg = tk_size_arg(name, PyLong_AsLongLong(value));
  else
    refuse_as_size();
  return !PyErr_Occurred() || blame_argument(name);
}

static bool bind_type(PythonCall *call, const char *name, PyObject *value) {
  PyObject *number = simplified("type_number", value);
  if (!number) return blame_argument(name);
  call->args[call->count++] = tk_type_arg(name, (tk_type)PyLong_AsLong(number));
  Py_DECREF(number);
  return true;
}

static bool bind_named(PythonCall *call, PyObject *name, PyObject *value) {
  const tk_kernel_info *info = call->info;
  PyObject *slot = PyDict_GetItem(call->self->slots, name);
  if (!slot) return raise_argument("there is no argument %R in %s", name, info->signature);
  int place = (int)PyLong_AsLong(slot);
  if (place < info->parameter_count) return bind_parameter(call, place, value);
  place -= info->parameter_count;
  if (place < info->size_count) return bind_size(call, info->sizes[place], value);
  return bind_type(call, info->type_variables[place - info->size_count], value);
}

// PyTorch exports pinned memory as plain host memory, which a GPU could not reach.
static bool mark_pinned(const PythonCall *call) {
  for (int i = 0; i < call->info->parameter_count; i++) {
    PythonView *view = &call->views[i];
    bool pinned;
    if (!view->array || view->tensor.device.device_type != kDLCPU) continue;
    if (!framework_is_pinned(call->framework, view->array, &pinned)) return false;
    if (pinned) view->tensor.device.device_type = kDLCUDAHost;
  }
  return true;
}

static bool bind(PythonCall *call, PyObject *positional, PyObject *named) {
  Py_ssize_t count = PyTuple_Size(positional);
  if (count > call->info->parameter_count)
    return raise_argument("%zd arguments are too many for %s", count, call->info->signature);
  for (int i = 0; i < count; i++)
    if (!bind_parameter(call, i, PyTuple_GetItem(positional, i))) return false;
  PyObject *name, *value;
  for (Py_ssize_t at = 0; named && PyDict_Next(named, &at, &name, &value);)
    if (!bind_named(call, name, value)) return false;
  return !call->uses_host_memory || call->device.device_type == kDLCPU || mark_pinned(call);
}

PyObject *with_call(const KernelObject *self, PyObject *positional, PyObject *named,
                    PyObject *(*use)(PythonCall *call, const void *context), const void *context) {
  const tk_kernel_info *info = tk_kernel_describe(self->kernel);
  size_t parameters = (size_t)info->parameter_count;
  size_t room = parameters + (named ? (size_t)PyDict_Size(named) : 0) + SPARE_ARGS;
  PythonView *views = PyMem_Calloc(1, parameters * sizeof(PythonView) + room * sizeof(tk_arg));
  if (!views) return PyErr_NoMemory();
  PythonCall call = {.self = self,
                     .info = info,
                     .args = (tk_arg *)(views + parameters),
                     .count = info->parameter_count,
                     .views = views,
                     .device = {kDLCPU, 0}};
  PyObject *result = bind(&call, positional, named) ? use(&call, context) : NULL;
  for (size_t i = 0; i < parameters; i++) view_release(&views[i]);
  PyMem_Free(views);
  return result;
}
