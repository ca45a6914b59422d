// tkc bench: the median time of a launch with a cold L2 cache, beside a plain copy's speed.
#include "compiler/cli/commands.h"
#include "compiler/cli/gpu.h"
#include "compiler/cli/program.h"
#include "compiler/cli/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { COPY_IN_L2S = 20 };
static const double SECONDS_OF_RUNS = 0.05;

typedef struct {
  const tk_plan *plan;
  const tk_arg *args;
  int count;
} LaunchJob;

typedef struct {
  int device;
  char *memory;
  size_t bytes;
} CopyJob;

static tk_status launch(void *job) {
  const LaunchJob *it = job;
  return tk_plan_launch(it->plan, it->args, it->count, NULL);
}

static tk_status copy(void *job) {
  const CopyJob *it = job;
  return tk_copy_on_device(it->device, it->memory + it->bytes, it->memory, it->bytes, NULL);
}

static tk_timing time_work(int device, tk_status (*work)(void *job), void *job) {
  tk_timing timing;
  require(tk_measure(device, &(tk_job){sizeof(tk_job), work, NULL, job, SECONDS_OF_RUNS}, NULL,
                     &timing));
  return timing;
}

// Bytes read plus bytes written, a second.
static double measure_ceiling(int device, const tk_device_info *gpu) {
  size_t bytes = (size_t)fmin((double)gpu->l2_bytes * COPY_IN_L2S, (double)gpu->memory_bytes / 8);
  void *memory;
  require(tk_device_alloc(device, 2 * bytes, &memory));
  require(tk_device_fill(device, memory, 0x5a, bytes, NULL));
  double seconds = time_work(device, copy, &(CopyJob){device, memory, bytes}).median;
  require(tk_device_free(device, memory));
  return 2 * (double)bytes / seconds;
}

typedef struct {
  const char *kernel, *device;
  const tk_plan_info *plan;
  tk_timing time;
  double ceiling;
} BenchOutcome;

static double rate(double amount, const BenchOutcome *outcome) {
  return outcome->time.median > 0 ? amount / outcome->time.median : 0;
}

static void print_json(const BenchOutcome *it) {
  const tk_plan_info *plan = it->plan;
  printf(
      "{\"version\": 1, \"kernel\": \"%s\", \"device\": \"%s\", \"launches\": %d, \"runs\": %d,\n",
      it->kernel, it->device, plan->launch_count, it->time.runs);
  printf(" \"time_us\": %.6g, \"fastest_us\": %.6g, \"slowest_us\": %.6g, \"floor_us\": %.6g,\n",
         it->time.median * 1e6, it->time.fastest * 1e6, it->time.slowest * 1e6,
         plan->bytes / it->ceiling * 1e6);
  printf(" \"bytes\": %.0f, \"operations\": %.0f, \"gb_per_s\": %.6g, \"tflop_per_s\": %.6g,\n",
         plan->bytes, plan->operations, rate(plan->bytes, it) / 1e9,
         rate(plan->operations, it) / 1e12);
  printf(" \"ceiling_gb_per_s\": %.6g, \"share_of_ceiling\": %.6g}\n", it->ceiling / 1e9,
         rate(plan->bytes, it) / it->ceiling);
}

static void print_text(const BenchOutcome *it) {
  const tk_plan_info *plan = it->plan;
  printf("%s on %s, %d launch%s\n", it->kernel, it->device, plan->launch_count,
         plan->launch_count == 1 ? "" : "es");
  printf("  time     %.1f us (median of %d; %.1f to %.1f)\n", it->time.median * 1e6, it->time.runs,
         it->time.fastest * 1e6, it->time.slowest * 1e6);
  if (plan->bytes)
    printf("  memory   %.1f GB/s, %.1f%% of the %.1f GB/s of a copy (floor %.1f us)\n",
           rate(plan->bytes, it) / 1e9, 100 * rate(plan->bytes, it) / it->ceiling,
           it->ceiling / 1e9, plan->bytes / it->ceiling * 1e6);
  if (plan->operations) printf("  compute  %.3g TFLOP/s\n", rate(plan->operations, it) / 1e12);
}

static void time_call(int device, const CliCall *call, BenchOutcome *outcome) {
  tk_plan *plan;
  const tk_arg *args = upload_call(call, device);
  require(tk_prepare(call->kernel, args, call->arg_count, &plan));
  outcome->plan = tk_plan_describe(plan);
  outcome->time = time_work(device, launch, &(LaunchJob){plan, args, call->arg_count});
  free_uploaded(call, args, device);
}

int command_bench(const Options *options) {
  tk_program *program = load_program(options);
  tk_kernel *kernel = choose_kernel(program, options);
  int device = options->device;
  tk_device_info gpu = describe_gpu(device);
  CliCall call = prepare_call(kernel, options, true);
  BenchOutcome outcome = {.kernel = tk_kernel_describe(kernel)->name, .device = gpu.name};
  time_call(device, &call, &outcome);
  outcome.ceiling = measure_ceiling(device, &gpu);
  (options->json ? print_json : print_text)(&outcome);
  tk_program_destroy(program);
  return EXIT_SUCCESS;
}
