#include "compiler/python/watch.h"

typedef struct {
  const Framework *watcher;
  bool asked_of_modes; // they hold for every array, so once is enough
} WatcherSearch;

static bool is_in_a_mode(const Framework *framework, bool *is) {
  for (Py_ssize_t i = PyTuple_Size(framework->mode_tests); i-- && !*is;)
    if (!read_flag(PyObject_CallNoArgs(PyTuple_GetItem(framework->mode_tests, i)), is))
      return false;
  for (Py_ssize_t i = PyTuple_Size(framework->mode_flags); i--;) {
    PyObject *flag = PyTuple_GetItem(framework->mode_flags, i);
    PyObject *value = PyDict_GetItemWithError(PyTuple_GetItem(flag, 0), PyTuple_GetItem(flag, 1));
    *is |= value != PyTuple_GetItem(flag, 2);
  }
  return true;
}

static bool look_at(WatcherSearch *search, PyObject *value) {
  if (search->watcher || PyLong_Check(value) || PyFloat_CheckExact(value)) return true;
  const Framework *framework = framework_of(Py_TYPE(value));
  if (!framework) return false;
  if (framework->object == Py_None) return true;
  bool watched = framework->stands_in;
  if (!watched && !search->asked_of_modes && !is_in_a_mode(framework, &watched)) return false;
  search->asked_of_modes = true;
  if (!watched && !framework_needs_gradient(framework, value, &watched)) return false;
  if (watched) search->watcher = framework;
  return true;
}

bool find_watcher(PyObject *positional, PyObject *named, const Framework **watcher) {
  WatcherSearch search = {0};
  for (Py_ssize_t i = PyTuple_Size(positional); i--;)
    if (!look_at(&search, PyTuple_GetItem(positional, i))) return false;
  PyObject *value;
  for (Py_ssize_t at = 0; named && PyDict_Next(named, &at, NULL, &value);)
    if (!look_at(&search, value)) return false;
  *watcher = search.watcher;
  return true;
}
