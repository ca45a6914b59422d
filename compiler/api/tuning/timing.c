// The GPU's time for a piece of work, as the command's benchmark and the tuner both take it.
#include "compiler/api/program.h"

#include <stdlib.h>

enum { FEWEST_RUNS = 3, MOST_RUNS = 200, FLUSH_IN_L2S = 5 };

typedef struct {
  int device;
  tk_stream stream;
  tk_job job;
  tk_timer *timer;
  void *flush;
  size_t flush_bytes;
} Bench;

// The flush also keeps the GPU busy while the work is queued, so no host time is counted.
static tk_status time_once(const Bench *bench, double *seconds) {
  if (bench->job.reset) TRY(bench->job.reset(bench->job.context));
  TRY(tk_device_fill(bench->device, bench->flush, 0, bench->flush_bytes, bench->stream));
  TRY(tk_timer_start(bench->timer, bench->stream));
  TRY(bench->job.run(bench->job.context));
  TRY(tk_timer_stop(bench->timer, bench->stream));
  TRY(tk_timer_seconds(bench->timer, seconds));
  return tk_wait(bench->device, bench->stream);
}

static int by_value(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static tk_status time_many(Bench *bench, tk_timing *timing) {
  tk_device_info gpu = {.struct_size = sizeof gpu};
  double times[MOST_RUNS], total = 0;
  int runs = 0;
  TRY(tk_device_describe(bench->device, &gpu));
  bench->flush_bytes = (size_t)gpu.l2_bytes * FLUSH_IN_L2S;
  TRY(tk_device_alloc(bench->device, bench->flush_bytes, &bench->flush));
  TRY(tk_timer_create(bench->device, &bench->timer));
  TRY(time_once(bench, times)); // to warm up
  while (runs < FEWEST_RUNS || (runs < MOST_RUNS && total < bench->job.seconds)) {
    TRY(time_once(bench, &times[runs]));
    total += times[runs++];
  }
  qsort(times, (size_t)runs, sizeof *times, by_value);
  *timing = (tk_timing){times[runs / 2], times[0], times[runs - 1], runs};
  return TK_OK;
}

tk_status tk_measure(int device, const tk_job *job, tk_stream stream, tk_timing *timing) {
  Bench bench = {.device = device, .stream = stream};
  REQUIRE(job);
  REQUIRE(timing);
  TRY(read_struct(&bench.job, sizeof bench.job, job, "tk_job"));
  REQUIRE(bench.job.run);
  tk_status status = time_many(&bench, timing);
  tk_timer_destroy(bench.timer);
  tk_status freed = tk_device_free(device, bench.flush);
  return status != TK_OK ? status : freed;
}
