#include "compiler/cli/call.h"

#include "compiler/cli/npy.h"
#include "compiler/cli/random.h"
#include "compiler/cli/report.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static Array single(tk_type type, const void *value) {
  Array array = array_create((tk_shape){.type = type});
  memcpy(array.data, value, tk_type_bytes(type));
  return array;
}

// A number or a truth value is an array of rank 0.
static Array read_value(Assignment given, const tk_parameter *parameter) {
  const char *text = given.value;
  if (!strcmp(text, "true") || !strcmp(text, "false"))
    return single(TK_BOOL, &(bool){*text == 't'});
  char *whole_end, *real_end;
  errno = 0;
  double real = strtod(text, &real_end);
  if (!*real_end && errno && isinf(real))
    stop(EXIT_FAULT, "%s=%s does not fit in any type", given.name, text);
  errno = 0;
  int64_t whole = strtoll(text, &whole_end, strpbrk(text, "xX") ? 16 : 10);
  if (!*whole_end && errno && parameter->type != TK_NO_TYPE && !is_real(parameter->type))
    stop(EXIT_FAULT, "%s=%s does not fit %s", given.name, text, tk_type_name(parameter->type));
  if (!*whole_end && !errno) return single(TK_I64, &whole);
  if (!*real_end) return single(TK_F64, &real);
  if (parameter->role == TK_SCALAR && access(text, F_OK))
    stop(EXIT_FAULT, "%s is a scalar, and '%s' is not a number, true or false", given.name, text);
  return npy_read(text);
}

static int find_input(const CliCall *call, const char *name) {
  const tk_kernel_info *kernel = tk_kernel_describe(call->kernel);
  for (int i = 0; i < call->parameter_count; i++)
    if (!strcmp(call_parameter(call, i)->name, name) && call_parameter(call, i)->role != TK_OUTPUT)
      return i;
  stop(EXIT_FAULT, "%s has no input %s\nhint: it is %s; give a size or a type with -D",
       kernel->name, name, kernel->signature);
}

// TK_NO_TYPE if nothing gives it yet.
static tk_type type_wanted(const CliCall *call, const tk_parameter *parameter) {
  if (parameter->type_variable < 0) return parameter->type;
  const char *name = tk_kernel_describe(call->kernel)->type_variables[parameter->type_variable];
  for (int i = call->parameter_count; i < call->arg_count; i++)
    if (call->args[i].kind == TK_ARG_TYPE && !strcmp(call->args[i].name, name))
      return call->args[i].as.type;
  for (int i = 0; i < call->parameter_count; i++) {
    const tk_parameter *other = call_parameter(call, i);
    if (other->type_variable == parameter->type_variable && other->role != TK_SCALAR &&
        call->arrays[i].data)
      return call->arrays[i].shape.type;
  }
  return TK_NO_TYPE;
}

static tk_arg scalar_arg(const Array *value, const char *name) {
  if (value->shape.rank)
    stop(EXIT_FAULT, "%s is a scalar, and its file holds %s", name, spell_shape(value));
  if (is_real(value->shape.type)) return tk_float_arg(array_real(value, 0));
  int64_t whole = *(const int64_t *)array_as(value, TK_I64, name).data;
  return value->shape.type == TK_BOOL ? tk_bool_arg(whole) : tk_int_arg(whole);
}

static void set_arg(CliCall *call, int index) {
  const tk_parameter *parameter = call_parameter(call, index);
  const Array *array = &call->arrays[index];
  call->args[index] = parameter->role == TK_SCALAR
                          ? scalar_arg(array, parameter->name)
                          : array_arg(array, array->data, (DLDevice){kDLCPU, 0});
}

static void take_inputs(CliCall *call, const Options *options) {
  for (int i = 0; i < options->input_count; i++) {
    int index = find_input(call, options->inputs[i].name);
    call->arrays[index] = read_value(options->inputs[i], call_parameter(call, index));
  }
  for (int i = 0; i < options->input_count; i++) {
    Assignment given = options->inputs[i];
    int index = find_input(call, given.name);
    tk_type type = type_wanted(call, call_parameter(call, index));
    if (type != TK_NO_TYPE)
      call->arrays[index] =
          array_as(&call->arrays[index], type, format("%s=%s", given.name, given.value));
    set_arg(call, index);
  }
}

static void check_none_missing(const CliCall *call) {
  for (int i = 0; i < call->parameter_count; i++) {
    const tk_parameter *parameter = call_parameter(call, i);
    if (parameter->role != TK_OUTPUT && !call->arrays[i].data)
      stop(EXIT_FAULT, "the input %s is missing\nhint: give %s=%s, or --random to make it up",
           parameter->name, parameter->name, parameter->rank ? "FILE.npy" : "VALUE");
  }
}

static void make_up(const CliCall *call, int index) {
  const Array *array = &call->arrays[index];
  tk_type type = array->shape.type;
  uint64_t seed = (uint64_t)index + 1;
  if (is_real(type)) {
    fill_reals(array, seed);
  } else if (type == TK_BOOL) {
    Array bytes = *array;
    bytes.shape.type = TK_U8;
    fill_integers(&bytes, seed, TK_USED_AS_DATA, 0, 1);
  } else {
    tk_usage usage;
    int64_t low, high;
    require(tk_input_range(call->kernel, call->args, call->arg_count, index, &usage, &low, &high));
    // Small values keep sums from wrapping, and loops that they bound from running for ever.
    enum { LARGEST_DATA = 100 };
    if (usage == TK_USED_AS_DATA || high / 2 - low / 2 > INT32_MAX) {
      low = low > 0 || high < 0 ? low : 0;
      high = high - LARGEST_DATA < low ? high : low + LARGEST_DATA;
    }
    if (high < low && array_count(array))
      stop(EXIT_FAULT, "no value of %s keeps its subscripts in range at these sizes",
           call_parameter(call, index)->name);
    if (array_count(array)) fill_integers(array, seed, usage, low, high);
  }
}

CliCall prepare_call(tk_kernel *kernel, const Options *options, bool random) {
  int count = tk_kernel_describe(kernel)->parameter_count;
  CliCall call = {
      .kernel = kernel, .parameter_count = count, .arg_count = count + options->setting_count};
  call.arrays = allocate((size_t)count, sizeof *call.arrays);
  call.args = allocate((size_t)call.arg_count, sizeof *call.args);
  memcpy(call.args + count, options->settings, (size_t)options->setting_count * sizeof *call.args);
  take_inputs(&call, options);
  if (!random) check_none_missing(&call);
  tk_shape *shapes = allocate((size_t)count, sizeof *shapes);
  require(tk_infer(kernel, call.args, call.arg_count, shapes, NULL));
  for (int i = 0; i < count; i++) {
    if (call.arrays[i].data) continue;
    call.arrays[i] = array_create(shapes[i]);
    if (call_parameter(&call, i)->role != TK_OUTPUT) make_up(&call, i);
    set_arg(&call, i);
  }
  return call;
}
