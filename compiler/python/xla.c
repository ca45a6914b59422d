#include "compiler/python/xla.h"

#include "compiler/python/xla_ffi.h"

#include <stdatomic.h>

// XLA's threads read these without the GIL, so they are only ever added to the front.
typedef struct Entry {
  const struct Entry *next;
  int64_t key;
  tk_kernel *kernel;
  int count;
  tk_arg args[];
} Entry;

static _Atomic(const Entry *) entries;

static const Entry *find_entry(int64_t key) {
  const Entry *entry = entries;
  while (entry && entry->key != key) entry = entry->next;
  return entry;
}

PyObject *register_with_xla(PythonCall *call, const void *key) {
  if (find_entry(*(const int64_t *)key)) return Py_NewRef(Py_None);
  Entry *entry = malloc(sizeof *entry + call->count * sizeof(tk_arg));
  if (!entry) return PyErr_NoMemory();
  *entry = (Entry){entries, *(const int64_t *)key, call->self->kernel, call->count};
  memcpy(entry->args, call->args, call->count * sizeof(tk_arg));
  Py_INCREF(call->self->owner);
  entries = entry;
  return Py_NewRef(Py_None);
}

static DLTensor view_buffer(const XlaBuffer *buffer, DLDevice device) {
  static const int XLA_TYPES[] = {
      [TK_BOOL] = 1, [TK_I8] = 2,    [TK_I16] = 3,     [TK_I32] = 4,    [TK_I64] = 5,
      [TK_U8] = 6,   [TK_U16] = 7,   [TK_U32] = 8,     [TK_F16] = 10,   [TK_F32] = 11,
      [TK_F64] = 12, [TK_BF16] = 16, [TK_F8E5M2] = 19, [TK_F8E4M3] = 20};
  int type = sizeof XLA_TYPES / sizeof *XLA_TYPES;
  while (type-- && XLA_TYPES[type] != buffer->type) continue;
  return (DLTensor){.data = buffer->data,
                    .device = device,
                    .ndim = (int)buffer->rank,
                    .dtype = tk_type_to_dlpack((tk_type)type),
                    .shape = buffer->shape};
}

static void *xla_error(const XlaFrame *frame, const char *message) {
  return frame->api->create_error(&(XlaErrorRequest){
      .struct_size = sizeof(XlaErrorRequest), .message = message, .code = XLA_INVALID_ARGUMENT});
}

static void *run(const XlaFrame *frame, DLDevice device, tk_stream stream) {
  const Entry *entry = find_entry(*(const int64_t *)frame->attributes.items[0]->value);
  if (!entry) return xla_error(frame, "tkc: this call was traced in another process");
  int parameters = tk_kernel_describe(entry->kernel)->parameter_count, inputs = 0, outputs = 0;
  tk_arg args[entry->count];
  DLTensor tensors[parameters];
  memcpy(args, entry->args, sizeof args);
  for (int p = 0; p < parameters; p++) {
    tk_role role = tk_kernel_parameter(entry->kernel, p)->role;
    if (role == TK_SCALAR) continue;
    tensors[p] = view_buffer(role == TK_OUTPUT ? frame->outputs.items[outputs++]
                                               : frame->inputs.items[inputs++],
                             device);
    args[p] = tk_tensor_arg(&tensors[p]);
  }
  tk_status status = device.device_type == kDLCPU
                         ? tk_evaluate(entry->kernel, args, entry->count)
                         : tk_launch(entry->kernel, args, entry->count, stream);
  return status == TK_OK ? NULL : xla_error(frame, tk_last_error());
}

// XLA first calls a handler only to learn which version it speaks.
static bool answer_for_metadata(const XlaFrame *frame) {
  if (!frame->extension || frame->extension->kind != XLA_METADATA_EXTENSION) return false;
  XlaMetadata *metadata = frame->extension->metadata;
  metadata->version = (XlaVersion){sizeof(XlaVersion), NULL, XLA_MAJOR, XLA_MINOR};
  metadata->traits = 0;
  return true;
}

static void *run_on_host(const XlaFrame *frame) {
  return answer_for_metadata(frame) ? NULL : run(frame, (DLDevice){kDLCPU, 0}, NULL);
}

static void *run_on_gpu(const XlaFrame *frame) {
  if (answer_for_metadata(frame)) return NULL;
  XlaStreamRequest stream = {.struct_size = sizeof stream, .context = frame->context};
  XlaDeviceRequest device = {.struct_size = sizeof device, .context = frame->context};
  void *error = frame->api->get_stream(&stream);
  if (!error) error = frame->api->get_device(&device);
  return error ? error : run(frame, (DLDevice){kDLCUDA, device.device}, stream.stream);
}

PyObject *xla_handlers(PyObject *module, PyObject *unused) {
  (void)module;
  (void)unused;
  return Py_BuildValue("NN", PyCapsule_New((void *)run_on_host, NULL, NULL),
                       PyCapsule_New((void *)run_on_gpu, NULL, NULL));
}
