#include "compiler/python/framework.h"

// The parts of DLPack 1 that are used here; distributions still ship the header of 0.6.
typedef struct {
  uint32_t major, minor;
  void *manager, (*deleter)(void *self);
  uint64_t flags;
  DLTensor tensor;
} VersionedTensor;

enum { DLPACK_MAJOR = 1, DLPACK_READ_ONLY = 1, DLPACK_IS_COPIED = 2 };

struct Exchange {
  uint32_t major, minor;
  void *older, *allocate, *export_owned, *import_owned;
  int (*view)(void *array, DLTensor *tensor); // may be null
  int (*current_stream)(DLDeviceType type, int32_t device, void **stream);
};

// Set once at import, and used only under the GIL.
static PyObject *by_type, *requires_grad, *is_neg, *storage_offset;

bool frameworks_init(void) {
  return (by_type = PyDict_New()) &&
         (requires_grad = PyUnicode_InternFromString("requires_grad")) &&
         (is_neg = PyUnicode_InternFromString("is_neg")) &&
         (storage_offset = PyUnicode_InternFromString("storage_offset"));
}

static bool borrow(PyObject *object, const char *name, PyObject **member) {
  return done(*member = PyObject_GetAttrString(object, name));
}

static bool describe(PyObject *object, PyTypeObject *type, Framework *framework) {
  PyObject *capsule = PyObject_GetAttrString(object, "exchange");
  const struct Exchange *exchange = capsule && PyCapsule_IsValid(capsule, "dlpack_exchange_api")
                                        ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
                                        : NULL;
  framework->exchange =
      exchange && exchange->major == DLPACK_MAJOR && exchange->view ? exchange : NULL;
  return done(capsule) && borrow(object, "mode_tests", &framework->mode_tests) &&
         borrow(object, "mode_flags", &framework->mode_flags) &&
         borrow(object, "is_grad_enabled", &framework->is_grad_enabled) &&
         borrow(object, "empty_on_current_gpu", &framework->empty_on_current_gpu) &&
         borrow(object, "current_gpu", &framework->current_gpu) &&
         borrow(object, "dtypes", &framework->dtypes) &&
         read_flag(PyObject_CallMethod(object, "stands_in", "(O)", type), &framework->stands_in) &&
         read_flag(PyObject_GetAttrString(object, "allocates_on_gpu"),
                   &framework->allocates_on_gpu) &&
         read_flag(PyObject_GetAttrString(object, "autograd"), &framework->autograd) &&
         read_flag(PyObject_GetAttrString(object, "synchronous"), &framework->synchronous);
}

// The description is kept in a bytes object; Python keeps the framework's own object.
const Framework *framework_of(PyTypeObject *type) {
  PyObject *known = PyDict_GetItemWithError(by_type, (PyObject *)type);
  if (known) return (const Framework *)PyBytes_AsString(known);
  PyObject *find = PyErr_Occurred() ? NULL : package_member("tkc._frameworks", "framework_of");
  PyObject *object = find ? PyObject_CallFunctionObjArgs(find, type, NULL) : NULL;
  Framework framework = {.object = object};
  if (!done(object) || (object != Py_None && !describe(object, type, &framework))) return NULL;
  known = PyBytes_FromStringAndSize((const char *)&framework, sizeof framework);
  bool stored = known && (PyDict_GetItem(by_type, (PyObject *)type) || // by another thread
                          PyDict_SetItem(by_type, (PyObject *)type, known) == 0);
  Py_XDECREF(known);
  return stored ? framework_of(type) : NULL;
}

const Framework *framework_for_no_tensors(void) {
  PyObject *type = package_member("numpy", "ndarray");
  return type ? framework_of((PyTypeObject *)type) : NULL;
}

static bool read_capsule(PyObject *capsule, bool written, DLTensor *tensor) {
  if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) {
    const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    if (managed) *tensor = managed->dl_tensor;
    return managed != NULL;
  }
  const VersionedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (managed->major != DLPACK_MAJOR) return raise_argument("it needs DLPack %u", managed->major);
  if (written && managed->flags & DLPACK_READ_ONLY)
    return raise_argument("the kernel writes it, and it is read-only");
  if (written && managed->flags & DLPACK_IS_COPIED)
    return raise_argument("the kernel writes it, and its library gives only a copy");
  *tensor = managed->tensor;
  return true;
}

// The capsule is not consumed, so dropping it gives the tensor back to its framework.
static bool view_through_capsule(const Framework *framework, bool written, PythonView *view) {
  view->capsule = PyObject_CallMethod(framework->object, "export", "OO", view->array,
                                      written ? Py_True : Py_False);
  if (!view->capsule) return false;
  if (!PyTuple_Check(view->capsule)) return read_capsule(view->capsule, written, &view->tensor);
  PyObject *bits;
  int type;
  if (!PyArg_ParseTuple(view->capsule, "Oi", &bits, &type)) return false;
  if (!read_capsule(bits, written, &view->tensor)) return false;
  view->tensor.dtype = tk_type_to_dlpack((tk_type)type);
  return true;
}

// CuPy divides a negative stride in bytes as if it were unsigned. Multiplying back undoes that.
static void restore_negative_strides(DLTensor *tensor) {
  int64_t bytes = tensor->dtype.bits / 8;
  for (int d = 0; tensor->strides && bytes && d < tensor->ndim; d++) {
    int64_t stride = (int64_t)((uint64_t)tensor->strides[d] * bytes) / bytes;
    if (stride != tensor->strides[d]) tensor->strides[d] = stride;
  }
}

static bool fill_view(const Framework *framework, bool written, PythonView *view) {
  if (framework->exchange) return framework->exchange->view(view->array, &view->tensor) == 0;
  if (!view_through_capsule(framework, written, view)) return false;
  restore_negative_strides(&view->tensor);
  return true;
}

// DLPack says nothing of this flag.
static bool check_sign(PyObject *array) {
  bool negated;
  return read_flag(PyObject_CallMethodObjArgs(array, is_neg, NULL), &negated) &&
         (!negated || raise_argument("it is a lazily negated view; pass its resolve_neg()"));
}

// PyTorch exports a tensor that has no storage as its offset from a null pointer. Real memory
// seldom lies so low that it could be such an offset, which spares most calls the question.
static bool check_storage(const PythonView *view) {
  const uint64_t LARGEST_OFFSET = UINT64_C(1) << 44;
  const DLTensor *tensor = &view->tensor;
  uint64_t address = (uintptr_t)tensor->data + tensor->byte_offset;
  if (address > LARGEST_OFFSET) return true;
  for (int d = 0; d < tensor->ndim; d++)
    if (!tensor->shape[d]) return true;
  PyObject *number = PyObject_CallMethodObjArgs(view->array, storage_offset, NULL);
  uint64_t offset = number ? PyLong_AsUnsignedLongLong(number) : 0;
  if (!done(number) || PyErr_Occurred()) return false;
  return (address && address != offset * (tensor->dtype.bits / 8)) ||
         raise_argument("it has no storage of its own, like a fake, freed or wrapper tensor; pass "
                        "the plain tensor that holds its elements");
}

bool view_argument(const Framework *framework, PyObject *array, bool written, PythonView *view) {
  view->array = Py_NewRef(array);
  if (!framework->autograd) return fill_view(framework, written, view);
  return check_sign(array) && fill_view(framework, written, view) && check_storage(view);
}

static PyObject *tuple_of(const int64_t *numbers, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *number = PyLong_FromLongLong(numbers[i]);
    if (!number || PyTuple_SetItem(tuple, i, number)) Py_CLEAR(tuple);
  }
  return tuple;
}

static bool is_current_gpu(const Framework *framework, DLDevice device, bool *is) {
  *is = false;
  if (device.device_type == kDLCPU || framework->current_gpu == Py_None) return true;
  // Asking the framework takes a twenty-fifth of a call's time.
  int gpus;
  if ((*is = tk_device_count(&gpus) == TK_OK && gpus == 1)) return true;
  PyObject *number = PyObject_CallNoArgs(framework->current_gpu);
  *is = number && PyLong_AsLong(number) == device.device_id;
  return done(number);
}

static PyObject *row_major_strides(const tk_shape *shape) {
  int64_t strides[TK_MAX_RANK];
  uint64_t stride = 1;
  for (int d = shape->rank - 1; d >= 0; d--) {
    strides[d] = (int64_t)stride;
    stride *= shape->dimensions[d] ? (uint64_t)shape->dimensions[d] : 1;
  }
  return tuple_of(strides, shape->rank);
}

static PyObject *new_array(const Framework *framework, const tk_shape *shape, DLDevice device,
                           PyObject *extents) {
  bool is_current;
  if (!is_current_gpu(framework, device, &is_current)) return NULL;
  if (!is_current)
    return PyObject_CallMethod(framework->object, "empty", "iiO", shape->type,
                               device.device_type == kDLCPU ? -1 : device.device_id, extents);
  PyObject *strides = row_major_strides(shape), *array = NULL;
  if (strides)
    array = PyObject_CallFunctionObjArgs(framework->empty_on_current_gpu, extents, strides,
                                         PyList_GetItem(framework->dtypes, shape->type), NULL);
  Py_XDECREF(strides);
  return array;
}

bool view_new_array(const Framework *framework, const tk_shape *shape, DLDevice device,
                    PythonView *view) {
  PyObject *extents = tuple_of(shape->dimensions, shape->rank);
  view->array = extents ? new_array(framework, shape, device, extents) : NULL;
  Py_XDECREF(extents);
  return view->array && fill_view(framework, false, view);
}

void view_release(PythonView *view) {
  Py_XDECREF(view->capsule);
  Py_XDECREF(view->array);
}

bool framework_needs_gradient(const Framework *framework, PyObject *array, bool *needs) {
  *needs = false;
  return !framework->autograd ||
         (read_flag(PyObject_GetAttr(array, requires_grad), needs) &&
          (!*needs || read_flag(PyObject_CallNoArgs(framework->is_grad_enabled), needs)));
}

bool framework_is_pinned(const Framework *framework, PyObject *array, bool *pinned) {
  return read_flag(PyObject_CallMethod(framework->object, "is_pinned", "(O)", array), pinned);
}

bool framework_stream(const Framework *framework, DLDevice device, tk_stream *stream) {
  void *handle = NULL;
  if (framework->exchange) {
    if (framework->exchange->current_stream(device.device_type, device.device_id, &handle))
      return false;
  } else {
    PyObject *number = PyObject_CallMethod(framework->object, "stream", "i", device.device_id);
    if (number) handle = PyLong_AsVoidPtr(number);
    if (!done(number) || PyErr_Occurred()) return false;
  }
  *stream = handle;
  return true;
}

bool framework_note_write(const Framework *framework, PyObject *array) {
  return !framework->autograd ||
         done(PyObject_CallMethod(framework->object, "note_write", "(O)", array));
}
