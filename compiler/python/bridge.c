#include "compiler/python/bridge.h"

PyObject *package_member(const char *module, const char *name) {
  PyObject *imported = PyImport_ImportModule(module);
  PyObject *member = imported ? PyObject_GetAttrString(imported, name) : NULL;
  Py_XDECREF(imported);
  Py_XDECREF(member);
  return member;
}

PyObject *decode(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

// Takes over `message`.
static bool raise_message(tk_status status, PyObject *message) {
  static const char *const CLASSES[TK_ERROR_INTERNAL + 1] = {
      [TK_ERROR_PROGRAM] = "ProgramError", [TK_ERROR_ARGUMENT] = "ArgumentError",
      [TK_ERROR_BOUNDS] = "BoundsError",   [TK_ERROR_OUT_OF_MEMORY] = "OutOfMemoryError",
      [TK_ERROR_FILE] = "Error",           [TK_ERROR_INTERNAL] = "Error"};
  const char *name = status <= TK_ERROR_INTERNAL && CLASSES[status] ? CLASSES[status] : "CudaError";
  PyObject *class = message ? package_member("tkc._errors", name) : NULL;
  if (class) PyErr_SetObject(class, message);
  Py_XDECREF(message);
  return false;
}

bool raise_status(tk_status status) { return raise_message(status, decode(tk_last_error())); }

bool raise_argument(const char *form, ...) {
  va_list values;
  va_start(values, form);
  PyObject *message = PyUnicode_FromFormatV(form, values);
  va_end(values);
  return raise_message(TK_ERROR_ARGUMENT, message);
}

bool blame_argument(const char *name) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
  PyObject *class, *cause, *traceback;
  PyErr_Fetch(&class, &cause, &traceback);
  PyErr_NormalizeException(&class, &cause, &traceback);
  // PyTorch's messages go on with a C++ backtrace.
  PyObject *message = PyObject_Str(cause);
  PyObject *parts = message ? PyObject_CallMethod(message, "partition", "s", "\n") : NULL;
  if (parts) raise_argument("argument '%s': %U", name, PyTuple_GetItem(parts, 0));
  Py_XDECREF(parts);
  Py_XDECREF(message);
  Py_XDECREF(class);
  Py_XDECREF(cause);
  Py_XDECREF(traceback);
  return false;
}
