#include "compiler/python/kernel.h"

#include "compiler/python/call.h"
#include "compiler/python/derive.h"
#include "compiler/python/watch.h"
#include "compiler/python/xla.h"

static bool add_slot(PyObject *slots, const char *name) {
  PyObject *place = PyLong_FromSsize_t(PyDict_Size(slots));
  bool added = place && PyDict_SetItemString(slots, name, place) == 0;
  Py_XDECREF(place);
  return added;
}

static PyObject *make_slots(const tk_kernel *kernel) {
  const tk_kernel_info *info = tk_kernel_describe(kernel);
  PyObject *slots = PyDict_New();
  for (int i = 0; slots && i < info->parameter_count; i++)
    if (!add_slot(slots, tk_kernel_parameter(kernel, i)->name)) Py_CLEAR(slots);
  for (int i = 0; slots && i < info->size_count; i++)
    if (!add_slot(slots, info->sizes[i])) Py_CLEAR(slots);
  for (int i = 0; slots && i < info->type_variable_count; i++)
    if (!add_slot(slots, info->type_variables[i])) Py_CLEAR(slots);
  return slots;
}

static PyObject *kernel_new(PyTypeObject *type, PyObject *args, PyObject *named) {
  (void)named;
  PyObject *owner;
  int index;
  if (!PyArg_ParseTuple(args, "Oi", &owner, &index)) return NULL;
  tk_program *program = PyCapsule_GetPointer(owner, PROGRAM_CAPSULE);
  if (!program) return NULL;
  tk_kernel *kernel = tk_program_kernel_at(program, index);
  if (!kernel) return PyErr_Format(PyExc_IndexError, "there is no kernel %d", index);
  KernelObject *self = (KernelObject *)PyType_GenericAlloc(type, 0);
  if (!self) return NULL;
  self->program = program;
  self->kernel = kernel;
  self->owner = Py_NewRef(owner);
  self->slots = make_slots(kernel);
  if (!self->slots) Py_CLEAR(self);
  return (PyObject *)self;
}

static void kernel_dealloc(KernelObject *self) {
  PyTypeObject *type = Py_TYPE((PyObject *)self);
  Py_XDECREF(self->slots);
  Py_XDECREF(self->owner);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

static PyObject *kernel_run(KernelObject *self, PyObject *positional, PyObject *named) {
  return with_call(self, positional, named, perform_call, NULL);
}

static PyObject *kernel_call(KernelObject *self, PyObject *positional, PyObject *named) {
  const Framework *watcher;
  if (!find_watcher(positional, named, &watcher)) return NULL;
  if (!watcher) return kernel_run(self, positional, named);
  return PyObject_CallMethod(watcher->object, "call", "OON", self, positional,
                             named ? Py_NewRef(named) : PyDict_New());
}

// Takes over `item`, and drops the list if that is null.
static void append(PyObject **list, PyObject *item) {
  if (!item || PyList_Append(*list, item)) Py_CLEAR(*list);
  Py_XDECREF(item);
}

static PyObject *list_of(const char *const *strings, int count) {
  PyObject *list = PyList_New(0);
  for (int i = 0; list && i < count; i++) append(&list, PyUnicode_FromString(strings[i]));
  return list;
}

static PyObject *kernel_describe(KernelObject *self, PyObject *unused) {
  (void)unused;
  static const char *const ROLES[] = {
      [TK_SCALAR] = "scalar", [TK_INPUT] = "input", [TK_INOUT] = "inout", [TK_OUTPUT] = "output"};
  const tk_kernel_info *info = tk_kernel_describe(self->kernel);
  PyObject *parameters = PyList_New(0);
  for (int i = 0; parameters && i < info->parameter_count; i++) {
    const tk_parameter *it = tk_kernel_parameter(self->kernel, i);
    const char *type =
        it->type_variable < 0 ? tk_type_name(it->type) : info->type_variables[it->type_variable];
    append(&parameters, Py_BuildValue("sssN", it->name, ROLES[it->role], type,
                                      list_of(it->dimensions, it->rank)));
  }
  return Py_BuildValue("ssNNN", info->name, info->signature, parameters,
                       list_of(info->sizes, info->size_count),
                       list_of(info->type_variables, info->type_variable_count));
}

static PyObject *emit(PythonCall *call, const void *options) {
  char *code;
  PyThreadState *suspended = PyEval_SaveThread();
  tk_status status = tk_emit(call->self->program, call->self->kernel, call->args, call->count,
                             options, &code, NULL);
  PyEval_RestoreThread(suspended);
  if (!succeeded(status)) return NULL;
  PyObject *text = decode(code);
  tk_free(code);
  return text;
}

// `gpu=` names the card, unless the kernel has an argument of that name.
static PyObject *emit_for(KernelObject *self, PyObject *positional, PyObject *named,
                          tk_emit_kind kind) {
  tk_emit_options options = {.struct_size = sizeof options, .kind = kind};
  PyObject *gpu = named ? PyDict_GetItemString(named, "gpu") : NULL;
  if (!gpu || PyDict_GetItemString(self->slots, "gpu"))
    return with_call(self, positional, named, emit, &options);
  if (gpu != Py_None && !PyArg_Parse(gpu, "s", &options.gpu)) {
    blame_argument("gpu");
    return NULL;
  }
  PyObject *others = PyDict_Copy(named), *text = NULL;
  if (others && !PyDict_DelItemString(others, "gpu"))
    text = with_call(self, positional, others, emit, &options);
  Py_XDECREF(others);
  return text;
}

static PyObject *kernel_cuda(KernelObject *self, PyObject *positional, PyObject *named) {
  return emit_for(self, positional, named, TK_EMIT_CUDA);
}

static PyObject *kernel_plan(KernelObject *self, PyObject *positional, PyObject *named) {
  return emit_for(self, positional, named, TK_EMIT_PLAN);
}

static PyObject *prepare(PythonCall *call, const void *unused) {
  (void)unused;
  if (!complete_call(call)) return NULL;
  tk_plan *plan;
  PyThreadState *suspended = PyEval_SaveThread();
  tk_status status = tk_prepare(call->self->kernel, call->args, call->count, &plan);
  PyEval_RestoreThread(suspended);
  if (!succeeded(status)) return NULL;
  const tk_plan_info *info = tk_plan_describe(plan);
  return Py_BuildValue("iddNN", info->launch_count, info->operations, info->bytes,
                       decode(info->report), PyBool_FromLong(info->may_vary));
}

static PyObject *kernel_prepare(KernelObject *self, PyObject *positional, PyObject *named) {
  return with_call(self, positional, named, prepare, NULL);
}

static PyObject *kernel_tune(KernelObject *self, PyObject *args) {
  TuneRequest request;
  PyObject *positional, *named;
  if (!PyArg_ParseTuple(args, "dOO!O!", &request.seconds, &request.hook, &PyTuple_Type, &positional,
                        &PyDict_Type, &named))
    return NULL;
  return with_call(self, positional, named, tune_call, &request);
}

static PyObject *shape_formulas(PythonCall *call, const void *unused) {
  (void)unused;
  const tk_kernel *kernel = call->self->kernel;
  PyObject *list = PyList_New(0);
  for (int i = TK_ALL_SIZES; list && i < call->info->parameter_count; i++) {
    if (i != TK_ALL_SIZES && tk_kernel_parameter(kernel, i)->role != TK_OUTPUT) continue;
    char *formula = NULL;
    bool known = succeeded(tk_shape_formula(kernel, call->args, call->count, i, &formula));
    append(&list, known ? decode(formula) : NULL);
    tk_free(formula);
  }
  return list;
}

static PyObject *kernel_shape_formulas(KernelObject *self, PyObject *positional, PyObject *named) {
  return with_call(self, positional, named, shape_formulas, NULL);
}

static PyObject *check(PythonCall *call, const void *unused) {
  (void)unused;
  tk_status status = tk_infer(call->self->kernel, call->args, call->count, NULL, NULL);
  return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *kernel_check(KernelObject *self, PyObject *positional, PyObject *named) {
  return with_call(self, positional, named, check, NULL);
}

static PyObject *kernel_register_with_xla(KernelObject *self, PyObject *args) {
  int64_t key;
  PyObject *named;
  if (!PyArg_ParseTuple(args, "LO!", &key, &PyDict_Type, &named)) return NULL;
  PyObject *none = PyTuple_New(0);
  PyObject *result = none ? with_call(self, none, named, register_with_xla, &key) : NULL;
  Py_XDECREF(none);
  return result;
}

#define METHOD(name, function, flags, doc)                                                         \
  { name, (PyCFunction)(void (*)(void))function, flags, doc }
#define LIKE_A_CALL (METH_VARARGS | METH_KEYWORDS)

static PyMethodDef methods[] = {
    METHOD("cuda", kernel_cuda, LIKE_A_CALL,
           "The CUDA C for such a call. Any argument may be left out."),
    METHOD("plan", kernel_plan, LIKE_A_CALL,
           "Each launch's schedule and cost for such a call. Any argument may be left out."),
    METHOD("_run", kernel_run, LIKE_A_CALL, NULL),
    METHOD("_prepare", kernel_prepare, LIKE_A_CALL, NULL),
    METHOD("_tune", kernel_tune, METH_VARARGS, NULL),
    METHOD("_shape_formulas", kernel_shape_formulas, LIKE_A_CALL, NULL),
    METHOD("_derive", source_of_gradient, METH_VARARGS, NULL),
    METHOD("_batch", source_of_batch, METH_VARARGS, NULL),
    METHOD("_check", kernel_check, LIKE_A_CALL, NULL),
    METHOD("_register_with_xla", kernel_register_with_xla, METH_VARARGS, NULL),
    METHOD("_describe", kernel_describe, METH_NOARGS, NULL),
    {0}};

static PyType_Slot slots[] = {{Py_tp_new, kernel_new},
                              {Py_tp_dealloc, kernel_dealloc},
                              {Py_tp_call, kernel_call},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec kernel_spec = {.name = "tkc._native.Kernel",
                           .basicsize = sizeof(KernelObject),
                           .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
                           .slots = slots};
