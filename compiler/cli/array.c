#include "compiler/cli/array.h"

#include "compiler/cli/report.h"

#include <math.h>

size_t array_count(const Array *array) {
  size_t count = 1;
  for (int d = 0; d < array->shape.rank; d++)
    if (__builtin_mul_overflow(count, array->shape.dimensions[d], &count)) count = SIZE_MAX;
  return count;
}

size_t array_bytes(const Array *array) {
  return array_count(array) * tk_type_bytes(array->shape.type);
}

Array array_create(tk_shape shape) {
  Array array = {.shape = shape};
  array.data = allocate(array_count(&array), tk_type_bytes(shape.type));
  return array;
}

char *array_element(const Array *array, size_t at) {
  return array->data + at * tk_type_bytes(array->shape.type);
}

double array_real(const Array *array, size_t at) {
  double value;
  require(tk_convert(&value, TK_F64, array_element(array, at), array->shape.type, 1));
  return value;
}

// A store would let a number become infinite, but an input that did so would go unnoticed.
static void check_overflow(const Array *array, const Array *converted, const char *origin) {
  for (size_t at = 0, count = array_count(array); at < count; at++)
    if (isinf(array_real(converted, at)) && !isinf(array_real(array, at)))
      stop(EXIT_FAULT, "%s: %s%s does not fit in %s", origin, spell_element(array, at),
           array->shape.rank ? format(" at %s", spell_place(array, at)) : "",
           tk_type_name(converted->shape.type));
}

Array array_as(const Array *array, tk_type type, const char *origin) {
  if (array->shape.type == type) return *array;
  tk_shape shape = array->shape;
  shape.type = type;
  Array converted = array_create(shape);
  if (tk_convert(converted.data, type, array->data, array->shape.type, array_count(array)))
    stop(EXIT_FAULT, "%s: %s", origin, tk_last_error());
  if (is_real(type)) check_overflow(array, &converted, origin);
  return converted;
}

tk_arg array_arg(const Array *array, void *data, DLDevice device) {
  tk_shape *shape = allocate(1, sizeof *shape);
  *shape = array->shape;
  DLTensor *tensor = allocate(1, sizeof *tensor);
  *tensor = (DLTensor){.data = data,
                       .device = device,
                       .ndim = shape->rank,
                       .dtype = tk_type_to_dlpack(shape->type),
                       .shape = shape->dimensions};
  return tk_tensor_arg(tensor);
}

const char *spell_dimensions(const int64_t *dimensions, int count) {
  const char *text = "";
  for (int d = 0; d < count; d++)
    text = format("%s%s%lld", text, d ? ", " : "", (long long)dimensions[d]);
  return text;
}

const char *spell_shape(const Array *array) {
  return format("%s[%s]", tk_type_name(array->shape.type),
                spell_dimensions(array->shape.dimensions, array->shape.rank));
}

const char *spell_place(const Array *array, size_t at) {
  int64_t subscripts[TK_MAX_RANK] = {0};
  for (int d = array->shape.rank - 1; d >= 0; d--) {
    subscripts[d] = (int64_t)at % array->shape.dimensions[d];
    at /= (size_t)array->shape.dimensions[d];
  }
  return format("[%s]", spell_dimensions(subscripts, array->shape.rank));
}

const char *spell_element(const Array *array, size_t at) {
  tk_type type = array->shape.type;
  if (is_real(type)) {
    double value = array_real(array, at);
    int digits = type == TK_F64 ? 15 : type == TK_F32 ? 7 : 5;
    return isnan(value) ? "nan" : format("%.*g", digits, value);
  }
  int64_t whole;
  require(tk_convert(&whole, TK_I64, array_element(array, at), type, 1));
  if (type == TK_BOOL) return whole ? "true" : "false";
  return format("%lld", (long long)whole);
}
