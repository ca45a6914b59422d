// What libtkc costs in time on the host. Run it from the repository's root: `make latency`, or
// `build/latency NAME...` for some workloads. Each first result is timed in a new process.
#include "compiler/api/tkc.h"
#include "runtime/base/arena.h"
#include "runtime/cubin.h"
#include "runtime/driver.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_ARGUMENTS = 24, ROUNDS = 41, LAUNCHES_A_ROUND = 200 };

typedef struct {
  const char *name, *file, *kernel;
  const char *sizes; // the first is the one that a server would leave dynamic
  bool by_rows;
} Workload;

static const Workload workloads[] = {
    {"saxpy", "elementwise", "saxpy", "N=134217728", false},
    {"bias_gelu", "elementwise", "bias_gelu", "M=16384 N=8192", false},
    {"swiglu", "elementwise", "swiglu", "M=8192 N=14336", false},
    {"rope", "elementwise", "rope", "T=32768 H=32 R=64", false},
    {"adamw", "elementwise", "adamw", "N=67108864", false},
    {"transpose", "layout", "transpose", "M=8192 N=16384", false},
    {"nchw_to_nhwc", "layout", "nchw_to_nhwc", "N=256 C=192 H=56 W=56", false},
    {"laplace3d", "elementwise", "laplace3d", "X=512 Y=512 Z=512", false},
    {"embedding", "layout", "embedding", "T=32768 V=128256 D=4096", false},
    {"total", "reductions", "total", "N=268435456", false},
    {"column_sum", "reductions", "column_sum", "M=65536 N=4096", false},
    {"softmax_short", "softmax", "softmax", "M=1048576 N=100", true},
    {"softmax", "softmax", "softmax", "M=32768 N=4096", true},
    {"softmax_wide", "softmax", "softmax", "M=2048 N=131072", true},
    {"layernorm", "normalization", "layernorm", "M=32768 N=4096", true},
    {"add_rmsnorm", "normalization", "add_rmsnorm", "M=16384 N=8192", true},
    {"rmsnorm_backward", "normalization", "rmsnorm_backward", "M=32768 N=4096", true},
    {"cross_entropy", "reductions", "cross_entropy", "T=4096 V=50257", true},
    {"argmax", "reductions", "row_argmax", "M=2048 N=128256", true},
    {"cumsum_rows", "reductions", "cumsum", "M=8192 N=16384", false},
    {"cumsum_long", "reductions", "cumsum", "N=134217728 M=1", false},
    {"histogram", "reductions", "histogram", "N=134217728", false},
    {"gemv", "gemv", "gemv", "N=28672 K=8192", false},
    {"gemv_int4", "gemv", "gemv_int4", "N=57344 K=8192", false},
};

static void require(tk_status status) {
  if (status == TK_OK) return;
  fprintf(stderr, "latency: %s\n", tk_last_error());
  exit(EXIT_FAILURE);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int by_value(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, int count) {
  qsort(values, count, sizeof *values, by_value);
  return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

// Each measurement has a process of its own, so memory is not freed.
static char *read_file(const char *path) {
  char *text = NULL;
  FILE *file = fopen(path, "r");
  if (!file || getdelim(&text, &(size_t){0}, 0, file) < 0)
    require(fail(TK_ERROR_FILE, "%s: %m", path));
  fclose(file);
  return text;
}

typedef struct {
  double seconds, other;
} Figures;

static Figures in_new_process(Figures (*measure)(const void *), const void *what) {
  Figures *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  int status;
  fflush(stdout);
  pid_t child = shared == MAP_FAILED ? -1 : fork();
  if (!child) {
    *shared = measure(what);
    fflush(stdout);
    _exit(EXIT_SUCCESS);
  }
  if (child < 0 || waitpid(child, &status, 0) != child || status) exit(EXIT_FAILURE);
  return *shared;
}

// ---- A workload's arguments ----

typedef struct {
  char *source;
  tk_kernel *kernel;
  tk_arg args[MOST_ARGUMENTS];
  int count;
  tk_shape shapes[MOST_ARGUMENTS];
  DLTensor tensors[MOST_ARGUMENTS];
} Job;

static tk_kernel *parse(const char *source, const char *name) {
  tk_program *program;
  tk_kernel *kernel;
  require(tk_program_create(source, NULL, NULL, &program));
  require(tk_program_kernel(program, name, &kernel));
  return kernel;
}

static tk_arg make_argument(Job *job, int p) {
  tk_shape *shape = &job->shapes[p];
  size_t bytes = tk_type_bytes(shape->type);
  void *memory;
  if (tk_kernel_parameter(job->kernel, p)->role == TK_SCALAR) return tk_float_arg(0.5);
  for (int d = 0; d < shape->rank; d++) bytes *= shape->dimensions[d];
  require(tk_device_alloc(0, bytes, &memory));
  require(tk_device_fill(0, memory, shape->type >= TK_F16 ? 0x3c : 0, bytes, NULL));
  job->tensors[p] = (DLTensor){
      memory, {kDLCUDA, 0}, shape->rank, tk_type_to_dlpack(shape->type), shape->dimensions, NULL,
      0};
  return tk_tensor_arg(&job->tensors[p]);
}

// The settings come first among the arguments.
static void make_job(Job *job, const Workload *workload) {
  char path[64], *sizes = strdup(workload->sizes);
  snprintf(path, sizeof path, "samples/%s.tk", workload->file);
  job->source = read_file(path);
  job->kernel = parse(job->source, workload->kernel);
  for (job->count = 0; sizes; job->count++) {
    const char *name = strsep(&sizes, "=");
    job->args[job->count] = tk_size_arg(name, atoll(strsep(&sizes, " ")));
  }
  require(tk_infer(job->kernel, job->args, job->count, job->shapes, NULL));
  for (int p = 0; tk_kernel_parameter(job->kernel, p); p++)
    job->args[job->count++] = make_argument(job, p);
  require(tk_wait(0, NULL));
}

// ---- First results ----

static double gpu_seconds(const Job *job, const tk_plan *plan, tk_timer *timer) {
  double seconds;
  require(
      tk_plan_launch(plan, job->args, job->count, NULL)); // so that the GPU does not wait for us
  require(tk_timer_start(timer, NULL));
  for (int i = 0; i < 3; i++) require(tk_plan_launch(plan, job->args, job->count, NULL));
  require(tk_timer_stop(timer, NULL));
  require(tk_timer_seconds(timer, &seconds));
  return seconds;
}

static double dynamic_over_fixed(Job *job) {
  double ratios[7];
  tk_plan *fixed, *dynamic;
  tk_timer *timer;
  job->args[job->count] = tk_dynamic_arg(job->args[0].name);
  require(tk_prepare(job->kernel, job->args, job->count, &fixed));
  require(tk_prepare(job->kernel, job->args, job->count + 1, &dynamic));
  require(tk_timer_create(0, &timer));
  for (int i = 0; i < COUNT_OF(ratios); i++)
    ratios[i] = gpu_seconds(job, dynamic, timer) / gpu_seconds(job, fixed, timer);
  return median(ratios, COUNT_OF(ratios));
}

static Figures first_result(const void *what) {
  const Workload *workload = what;
  Job job = {0};
  make_job(&job, workload);
  double start = now();
  job.kernel = parse(job.source, workload->kernel);
  require(tk_launch(job.kernel, job.args, job.count, NULL));
  require(tk_wait(0, NULL));
  double seconds = now() - start;
  return (Figures){seconds, workload->by_rows && nvrtc_is_loaded() ? dynamic_over_fixed(&job) : 0};
}

static bool is_chosen(const char *name, char **names) {
  bool chosen = !*names;
  for (; *names; names++) chosen |= !strcmp(*names, name);
  return chosen;
}

static void report_first_results(char **names) {
  double cold[COUNT_OF(workloads)], cached[COUNT_OF(workloads)];
  int count = 0;
  printf("%-18s %12s %12s %16s\n", "first result", "cold, ms", "cached, ms", "dynamic / fixed");
  for (const Workload *workload = workloads; workload < workloads + COUNT_OF(workloads);
       workload++) {
    if (!is_chosen(workload->name, names)) continue;
    require(tk_cache_clear());
    Figures first = in_new_process(first_result, workload);
    cold[count] = 1e3 * first.seconds;
    cached[count] = 1e3 * in_new_process(first_result, workload).seconds;
    printf("%-18s %12.1f %12.2f", workload->name, cold[count], cached[count]);
    if (first.other) printf(" %16.3f", first.other);
    printf("\n");
    count++;
  }
  if (count) printf("%-18s %12.1f %12.2f\n", "median", median(cold, count), median(cached, count));
  printf("%-18s %12.1f %12.2f %16.3f\n\n", "target", 200.0, 5.0, 1.05);
}

// ---- Source to CUDA C ----

typedef struct {
  const char *source, *kernel;
} Translation;

static Figures translate(const void *what) {
  const Translation *translation = what;
  tk_emit_options options = {.struct_size = sizeof options, .arch = "sm_90"};
  struct rusage usage;
  char *cuda;
  double start = now();
  require(tk_emit(NULL, parse(translation->source, translation->kernel), NULL, 0, &options, &cuda,
                  NULL));
  double seconds = now() - start;
  getrusage(RUSAGE_SELF, &usage);
  return (Figures){seconds, (double)usage.ru_maxrss / 1024};
}

static Figures report_translation(const void *pattern) {
  Figures worst = {0};
  const char *slowest = "";
  glob_t files;
  if (glob(pattern, 0, NULL, &files))
    require(fail(TK_ERROR_FILE, "run this from the repository's root"));
  for (size_t i = 0; i < files.gl_pathc; i++) {
    tk_program *program;
    char *source = read_file(files.gl_pathv[i]);
    require(tk_program_create(source, NULL, NULL, &program));
    for (int k = 0; k < tk_program_kernel_count(program); k++) {
      const tk_kernel_info *kernel = tk_kernel_describe(tk_program_kernel_at(program, k));
      if (kernel->type_variable_count) continue;
      Figures figures = in_new_process(translate, &(Translation){source, kernel->name});
      if (figures.other > worst.other) worst.other = figures.other;
      if (figures.seconds <= worst.seconds) continue;
      worst.seconds = figures.seconds;
      slowest = kernel->name;
    }
  }
  printf(
      "source to CUDA C, the worst sample: %.2f ms (%s), %.1f MB resident; target 5 ms, 16 MB\n\n",
      1e3 * worst.seconds, slowest, worst.other);
  return worst;
}

// ---- Warm launches ----

// The last gives strides that the first call left out, so it takes every check.
typedef enum { BARE, JIT, PREPARED, UNFAMILIAR, WAYS } Way;

static CUfunction load_bare_saxpy(void) {
  tk_device_info gpu = {.struct_size = sizeof gpu};
  CUcontext context;
  CUmodule module;
  CUfunction function;
  Bytes cubin;
  require(tk_device_describe(0, &gpu));
  require(CU(cuDevicePrimaryCtxRetain, &context, 0));
  require(CU(cuCtxPushCurrent, context));
  NvrtcCompilation compilation = {
      .name = "saxpy.cu",
      .arch = gpu.arch,
      .source =
          "extern \"C\" __global__ void saxpy(float a, const float *x, const float *y, float *z) {"
          "  z[threadIdx.x] = a * x[threadIdx.x] + y[threadIdx.x]; }"};
  require(nvrtc_compile(&compilation, &cubin));
  require(CU(cuModuleLoadData, &module, cubin.data));
  require(CU(cuModuleGetFunction, &function, module, "saxpy"));
  printf("%s\n", gpu.name);
  return function;
}

// Rounds are short enough never to fill the driver's queue, and take turns so that drift is shared.
static Figures report_warm_launches(const void *workload) {
  CUfunction bare = load_bare_saxpy();
  Job job = {0};
  tk_plan *plan;
  tk_stream stream;
  double times[WAYS][ROUNDS], typical[WAYS];
  make_job(&job, workload);
  const tk_arg *args = job.args + 1; // without the size
  void *pointers[] = {&(float){0.5F}, &job.tensors[1].data, &job.tensors[2].data,
                      &job.tensors[3].data};
  DLTensor strided = job.tensors[3];
  strided.strides = &(int64_t){1};
  const tk_arg unfamiliar[] = {args[0], args[1], args[2], tk_tensor_arg(&strided)};
  require(tk_prepare(job.kernel, args, 4, &plan));
  require(tk_stream_create(0, &stream));
  for (int round = 0; round < ROUNDS; round++)
    for (Way way = BARE; way < WAYS; way++) {
      double start = now();
      for (int i = 0; i < LAUNCHES_A_ROUND; i++)
        require(
            way == BARE ? CU(cuLaunchKernel, bare, 1, 1, 1, 256, 1, 1, 0, stream, pointers, NULL)
            : way == PREPARED ? tk_plan_launch(plan, args, 4, stream)
                              : tk_launch(job.kernel, way == JIT ? args : unfamiliar, 4, stream));
      times[way][round] = 1e6 * (now() - start) / LAUNCHES_A_ROUND;
      require(tk_wait(0, stream));
    }
  for (Way way = BARE; way < WAYS; way++) typical[way] = median(times[way], ROUNDS);
  printf("warm launch: bare cuLaunchKernel %.2f us, tk_launch %+.2f, tk_plan_launch %+.2f; target "
         "+0.50\n"
         "a tk_launch unlike its plan's first call: %+.2f\n\n",
         typical[BARE], typical[JIT] - typical[BARE], typical[PREPARED] - typical[BARE],
         typical[UNFAMILIAR] - typical[BARE]);
  return (Figures){0};
}

int main(int count, char **arguments) {
  char cache[] = P_tmpdir "/tkc-latency-XXXXXX";
  if (count < 1 || !mkdtemp(cache)) require(fail(TK_ERROR_FILE, "cannot make %s: %m", cache));
  setenv("TKC_CACHE_DIR", cache, 1);
  in_new_process(report_translation, "samples/*.tk");
  in_new_process(report_warm_launches,
                 &(Workload){"saxpy", "elementwise", "saxpy", "N=256", false});
  report_first_results(arguments + 1);
  require(tk_cache_clear());
  return rmdir(cache) ? EXIT_FAILURE : EXIT_SUCCESS;
}
