// tkc bench: the median time of a launch with a cold L2 cache, beside a plain copy's speed.
#include "compiler/cli/commands.h"
#include "compiler/cli/gpu.h"
#include "compiler/cli/program.h"
#include "compiler/cli/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { FEWEST_RUNS = 3, MOST_RUNS = 200, FLUSH_IN_L2S = 5, COPY_IN_L2S = 20 };
static const double SECONDS_OF_RUNS = 0.05;

typedef struct {
  int device;
  tk_timer *timer;
  void *flush;
  size_t flush_bytes;
} Bench;

typedef struct {
  double median, fastest, slowest;
  int runs;
} Timing;

typedef tk_status Work(const void *job);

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

static tk_status launch(const void *job) {
  const LaunchJob *it = job;
  return tk_plan_launch(it->plan, it->args, it->count, NULL);
}

static tk_status copy(const void *job) {
  const CopyJob *it = job;
  return tk_copy_on_device(it->device, it->memory + it->bytes, it->memory, it->bytes, NULL);
}

// The flush also keeps the GPU busy while the work is queued, so no host time is counted.
static double time_once(const Bench *bench, Work *work, const void *job) {
  double seconds;
  require(tk_device_fill(bench->device, bench->flush, 0, bench->flush_bytes, NULL));
  require(tk_timer_start(bench->timer, NULL));
  require(work(job));
  require(tk_timer_stop(bench->timer, NULL));
  require(tk_timer_seconds(bench->timer, &seconds));
  require(tk_wait(bench->device, NULL));
  return seconds;
}

static int by_value(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static Timing time_work(const Bench *bench, Work *work, const void *job) {
  double times[MOST_RUNS], total = 0;
  int runs = 0;
  time_once(bench, work, job);
  while (runs < FEWEST_RUNS || (runs < MOST_RUNS && total < SECONDS_OF_RUNS))
    total += times[runs++] = time_once(bench, work, job);
  qsort(times, (size_t)runs, sizeof *times, by_value);
  return (Timing){times[runs / 2], times[0], times[runs - 1], runs};
}

// Bytes read plus bytes written, a second.
static double measure_ceiling(const Bench *bench, const tk_device_info *gpu) {
  size_t bytes = (size_t)fmin((double)gpu->l2_bytes * COPY_IN_L2S, (double)gpu->memory_bytes / 8);
  void *memory;
  require(tk_device_alloc(bench->device, 2 * bytes, &memory));
  require(tk_device_fill(bench->device, memory, 0x5a, bytes, NULL));
  double seconds = time_work(bench, copy, &(CopyJob){bench->device, memory, bytes}).median;
  require(tk_device_free(bench->device, memory));
  return 2 * (double)bytes / seconds;
}

typedef struct {
  const char *kernel, *device;
  const tk_plan_info *plan;
  Timing time;
  double ceiling;
} Outcome;

static double rate(double amount, const Outcome *outcome) {
  return outcome->time.median > 0 ? amount / outcome->time.median : 0;
}

static void print_json(const Outcome *it) {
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

static void print_text(const Outcome *it) {
  const tk_plan_info *plan = it->plan;
  printf("%s on %s, %d launch%s\n", it->kernel, it->device, plan->launch_count,
         plan->launch_count == 1 ? "" : "es");
  printf("  time     %.1f us (median of %d; %.1f to %.1f)\n", it->time.median * 1e6, it->time.runs,
         it->time.fastest * 1e6, it->time.slowest * 1e6);
  printf("  memory   %.1f GB/s, %.1f%% of the %.1f GB/s of a copy (floor %.1f us)\n",
         rate(plan->bytes, it) / 1e9, 100 * rate(plan->bytes, it) / it->ceiling, it->ceiling / 1e9,
         plan->bytes / it->ceiling * 1e6);
  printf("  compute  %.3g TFLOP/s\n", rate(plan->operations, it) / 1e12);
}

static void time_call(const Bench *bench, const Call *call, Outcome *outcome) {
  tk_plan *plan;
  const tk_arg *args = upload_call(call, bench->device);
  require(tk_prepare(call->kernel, args, call->arg_count, &plan));
  outcome->plan = tk_plan_describe(plan);
  outcome->time = time_work(bench, launch, &(LaunchJob){plan, args, call->arg_count});
  free_uploaded(call, args, bench->device);
}

int command_bench(const Options *options) {
  tk_program *program = load_program(options);
  tk_kernel *kernel = choose_kernel(program, options);
  Bench bench = {.device = options->device == DEVICE_AUTO ? 0 : options->device};
  tk_device_info gpu = describe_gpu(bench.device);
  Call call = prepare_call(kernel, options, true);

  bench.flush_bytes = (size_t)gpu.l2_bytes * FLUSH_IN_L2S;
  require(tk_device_alloc(bench.device, bench.flush_bytes, &bench.flush));
  require(tk_timer_create(bench.device, &bench.timer));
  Outcome outcome = {.kernel = tk_kernel_describe(kernel)->name, .device = gpu.name};
  time_call(&bench, &call, &outcome);
  outcome.ceiling = measure_ceiling(&bench, &gpu);
  (options->json ? print_json : print_text)(&outcome);

  tk_timer_destroy(bench.timer);
  require(tk_device_free(bench.device, bench.flush));
  tk_program_destroy(program);
  return EXIT_SUCCESS;
}
