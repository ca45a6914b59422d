// tkc run.
#include "compiler/cli/commands.h"
#include "compiler/cli/files.h"
#include "compiler/cli/gpu.h"
#include "compiler/cli/npy.h"
#include "compiler/cli/program.h"
#include "compiler/cli/report.h"
#include "compiler/cli/verify.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int choose_device(const Options *options) {
  int count;
  if (options->device != DEVICE_AUTO) return options->device;
  if (tk_device_count(&count) == TK_OK) return 0;
  const char *why = format("%.*s", (int)strcspn(tk_last_error(), "\n"), tk_last_error());
  if (options->verify)
    stop(EXIT_ENVIRONMENT,
         "no GPU, so --verify has nothing to compare (%s)\n"
         "hint: leave it out to run on the reference evaluator; or, in tkc's source tree, "
         "`make shim` and `tests/shim/run tkc run ...` verify the generated CUDA on the host",
         why);
  report(format("tkc: note: no GPU, so this runs on the cpu (%s)", why));
  return DEVICE_CPU;
}

static const Array *run_on_cpu(const CliCall *call) {
  require(tk_evaluate(call->kernel, call->args, call->arg_count));
  return call->arrays;
}

static const Array *run_on_gpu(const CliCall *call, const Options *options, int device) {
  describe_gpu(device);
  const tk_arg *args = upload_call(call, device);
  require(tk_launch(call->kernel, args, call->arg_count, NULL));
  require(tk_wait(device, NULL));
  const Array *results = download_results(call, args, device);
  free_uploaded(call, args, device);
  for (int i = 0; i < call->parameter_count && options->verify; i++)
    if (call_writes(call, i)) verify_result(call, i, &results[i], options);
  return results;
}

static void print_statistics(const Array *array) {
  size_t count = array_count(array), nans = 0, lowest = 0, highest = 0;
  double sum = 0, low = NAN, high = NAN;
  for (size_t at = 0; at < count; at++) {
    double value = array_real(array, at);
    if (isnan(value)) {
      nans++;
      continue;
    }
    sum += value;
    if (!(low <= value)) low = value, lowest = at;
    if (!(high >= value)) high = value, highest = at;
  }
  if (nans < count)
    printf("  min %s  max %s  mean %.6g", spell_element(array, lowest),
           spell_element(array, highest), sum / (double)(count - nans));
  if (nans) printf("  %zu NaN", nans);
}

static void summarise(const char *name, const Array *array) {
  enum { SHOWN_AT_EACH_END = 4 };
  if (!array->shape.rank) {
    printf("%s: %s = %s\n", name, tk_type_name(array->shape.type), spell_element(array, 0));
    return;
  }
  printf("%s: %s", name, spell_shape(array));
  print_statistics(array);
  printf("\n  [");
  for (size_t at = 0, count = array_count(array); at < count; at++) {
    if (at == SHOWN_AT_EACH_END && count - at > SHOWN_AT_EACH_END) {
      printf(", ...");
      at = count - SHOWN_AT_EACH_END;
    }
    printf("%s%s", at ? ", " : "", spell_element(array, at));
  }
  puts("]");
}

int command_run(const Options *options) {
  tk_program *program = load_program(options);
  CliCall call = prepare_call(choose_kernel(program, options), options, options->random);
  if (options->output) stage_folder(options->output);
  int device = choose_device(options);
  const Array *results =
      device == DEVICE_CPU ? run_on_cpu(&call) : run_on_gpu(&call, options, device);
  for (int i = 0; i < call.parameter_count; i++) {
    const char *name = call_parameter(&call, i)->name;
    if (!call_writes(&call, i)) continue;
    if (options->output)
      npy_write(format("%s/%s.npy", options->output, name), &results[i]);
    else
      summarise(name, &results[i]);
  }
  publish_files();
  tk_program_destroy(program);
  return EXIT_SUCCESS;
}
