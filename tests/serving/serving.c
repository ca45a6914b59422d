// What a server asks of tkc.h, on whichever driver the loader finds. The case "hardware" needs a
// real GPU; the others run on the host shim too. test_serving.py runs them.
#include "tests/unit/api_support.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 1024 };

static float counting[COUNT];

static float *upload_counting(void) { return upload(0, counting, sizeof counting); }

static void expect_line(const float *memory, float first, float step, int count) {
  float expected[count];
  for (int i = 0; i < count; i++) expected[i] = first + step * (float)i;
  expect_floats(0, memory, expected, count);
}

#define MATRIX(memory, rows, columns) TENSOR(GPU(0), TK_F32, memory, rows, columns)
#define VECTOR(memory, length) TENSOR(GPU(0), TK_F32, memory, length)

static void count_compilation(bool starting, void *count) { *(int *)count += starting; }

START_TEST(one_handle_takes_aligned_then_misaligned_views) {
  tk_kernel *scale = kernel_of(test_kernels, "scale");
  float *x = upload_counting(), *y = upload_counting();
  int compilations = 0;
  tk_arg hook = tk_compile_hook_arg(count_compilation, &compilations);
  for (int shift = 0; shift < 8; shift++) {
    DLTensor view = {x, GPU(0), 2, tk_type_to_dlpack(TK_F32), NUMBERS((8, 64)), NULL, 4 * shift};
    OK(tk_launch(scale, ARGS(tk_float_arg(2), tk_tensor_arg(&view), MATRIX(y + shift, 8, 64), hook),
                 NULL));
    expect_line(y + shift, 2.0F * (float)shift, 2, 512);
  }
  ck_assert_int_eq(compilations, 3); // aligned to 16, 4 and 8 bytes
}
END_TEST

START_TEST(strides_may_be_zero_negative_or_odd_and_tensors_empty) {
  tk_kernel *scale = kernel_of(test_kernels, "scale");
  float *x = upload_counting(), *y = upload_counting();
  tk_arg one = tk_float_arg(1), out = MATRIX(y, 2, 4);
  OK(tk_launch(scale, ARGS(one, STRIDED(GPU(0), TK_F32, x + 8, (2, 4), NUMBERS((0, -1))), out),
               NULL));
  expect_floats(0, y, (float[]){8, 7, 6, 5, 8, 7, 6, 5}, 8);
  OK(tk_launch(scale, ARGS(one, STRIDED(GPU(0), TK_F32, x, (2, 4), NUMBERS((5, 1))), out), NULL));
  expect_floats(0, y, (float[]){0, 1, 2, 3, 5, 6, 7, 8}, 8);
  OK(tk_launch(scale, ARGS(one, MATRIX(NULL, 0, 4), MATRIX(NULL, 0, 4)), NULL));
  OK(tk_wait(0, NULL));
}
END_TEST

START_TEST(one_plan_serves_any_count_of_rows) {
  tk_kernel *scale = kernel_of(test_kernels, "scale");
  float *x = upload_counting(), *y = upload_counting();
  tk_plan *plan;
  tk_arg a = tk_float_arg(3);
  OK(tk_prepare(scale,
                ARGS(tk_no_arg(), MATRIX(NULL, 2, 8), MATRIX(NULL, 2, 8), tk_dynamic_arg("M")),
                &plan));
  OK(tk_plan_launch(plan, ARGS(a, MATRIX(x, 0, 8), MATRIX(y, 0, 8)), NULL));
  for (int rows = 1; rows < 100; rows += 33) {
    OK(tk_plan_launch(plan, ARGS(a, MATRIX(x, rows, 8), MATRIX(y, rows, 8)), NULL));
    expect_line(y, 0, 3, rows * 8);
    expect_line(y + rows * 8, (float)rows * 8, 1, 8);
  }
  REFUSED(tk_plan_launch(plan, ARGS(a, MATRIX(x, 2, 9), MATRIX(y, 2, 9)), NULL),
          "N = 8 fixed by the plan");
  REFUSED(tk_plan_launch(plan, ARGS(a, MATRIX(x + 1, 2, 8), MATRIX(y, 2, 8)), NULL),
          "`x` aligned to 16");
  REFUSED(tk_plan_launch(
              plan, ARGS(a, STRIDED(GPU(0), TK_F32, x, (2, 8), NUMBERS((9, 1))), MATRIX(y, 2, 8)),
              NULL),
          "`x` row-major");
}
END_TEST

START_TEST(a_stride_that_follows_a_dynamic_size_is_dynamic) {
  tk_kernel *scale = kernel_of(test_kernels, "scale");
  float *x = upload_counting(), *y = upload_counting();
  tk_plan *plan;
#define TRANSPOSED(rows)                                                                           \
  tk_float_arg(1), STRIDED(GPU(0), TK_F32, x, (rows, 2), NUMBERS((1, rows))), MATRIX(y, rows, 2)
  OK(tk_prepare(scale, ARGS(TRANSPOSED(2), tk_dynamic_arg("M")), &plan));
  OK(tk_plan_launch(plan, ARGS(TRANSPOSED(4)), NULL));
  expect_floats(0, y, (float[]){0, 4, 1, 5, 2, 6, 3, 7}, 8);
  REFUSED(tk_plan_launch(plan, ARGS(TRANSPOSED(3)), NULL),
          "stride 1 of `x` to be a positive multiple of 2, but it is 3");
}
END_TEST

static void *hand_over(size_t bytes, void *memory) {
  return bytes <= 4 * sizeof counting ? memory : NULL;
}

START_TEST(scratch_comes_from_the_caller_or_the_pool) {
  tk_kernel *reverse = kernel_of(test_kernels, "reverse");
  float *a = upload_counting();
  char *scratch = upload(0, NULL, 4 * sizeof counting);
  tk_arg vector = VECTOR(a, COUNT);
  tk_plan *plan;
  size_t bytes;
  OK(tk_prepare(reverse, ARGS(vector, tk_dynamic_arg("N")), &plan));
  OK(tk_plan_workspace(plan, ARGS(tk_size_arg("N", COUNT)), &bytes));
  ck_assert(bytes >= sizeof counting && bytes <= 4 * sizeof counting);
  OK(tk_plan_launch(plan, ARGS(vector, tk_workspace_arg(scratch, bytes)), NULL));
  expect_line(a, COUNT - 1, -1, COUNT);
  OK(tk_plan_launch(plan, ARGS(vector, tk_allocator_arg(hand_over, scratch)), NULL));
  expect_line(a, 0, 1, COUNT);
  OK(tk_plan_launch(plan, ARGS(vector), NULL));
  expect_line(a, COUNT - 1, -1, COUNT);
  REFUSED(tk_plan_launch(plan, ARGS(vector, tk_workspace_arg(scratch, bytes - 1)), NULL),
          "the workspace needs");
  REFUSED(tk_plan_launch(plan, ARGS(vector, tk_workspace_arg(scratch + 16, bytes)), NULL),
          "aligned to 256");
  FAILS(tk_plan_launch(plan, ARGS(vector, tk_allocator_arg(hand_over, NULL)), NULL),
        TK_ERROR_OUT_OF_MEMORY, "allocator");
}
END_TEST

// As a framework would wait, without tkc.
static void finish_unseen(tk_stream stream) {
  ck_assert_int_eq(DRIVER(cuStreamSynchronize, tk_stream)(stream), 0);
}

START_TEST(a_bounds_error_reaches_the_next_call_and_its_own_stream_and_harms_nothing) {
  tk_kernel *gather = kernel_of(test_kernels, "gather");
  float *y = upload_counting();
  tk_arg x = VECTOR(upload_counting(), COUNT);
  tk_arg bad = TENSOR(GPU(0), TK_I32, upload(0, (int32_t[]){1, 1 << 30}, 8), 2);
  tk_arg good = TENSOR(GPU(0), TK_I32, upload(0, (int32_t[]){9, 5}, 8), 2);
  tk_stream stream;
  bool idle = false;
  OK(tk_stream_create(0, &stream));
  OK(tk_launch(gather, ARGS(x, bad, VECTOR(y + 4, 2)), stream));
  finish_unseen(stream);
  FAILS(tk_launch(gather, ARGS(x, good, VECTOR(y, 2)), NULL), TK_ERROR_BOUNDS, "another stream");
  OK(tk_launch(gather, ARGS(x, good, VECTOR(y, 2)), NULL));
  OK(tk_wait(0, NULL));
  FAILS(tk_wait(0, stream), TK_ERROR_BOUNDS, "test.tk:2:");
  OK(tk_launch(gather, ARGS(x, good, VECTOR(y + 2, 2)), stream));
  OK(tk_wait(0, stream));
  expect_floats(0, y, (float[]){9, 5, 9, 5}, 4);

  tk_status status = tk_launch(gather, ARGS(x, bad, VECTOR(y, 2)), stream);
  while (status == TK_OK && !idle) status = tk_poll(0, stream, &idle);
  FAILS(status, TK_ERROR_BOUNDS, "x");
  tk_wait(0, stream);
  OK(tk_launch(gather, ARGS(x, bad, VECTOR(y, 2)), stream));
  FAILS(tk_wait_all(0), TK_ERROR_BOUNDS, "x");
  OK(tk_stream_destroy(0, stream));
}
END_TEST

static void make_primary_context_current(void) {
  void *context;
  ck_assert_int_eq(DRIVER(cuDevicePrimaryCtxRetain, void **, int)(&context, 0), 0);
  ck_assert_int_eq(DRIVER(cuCtxSetCurrent, void *)(context), 0);
}

// The second time, the context is current when it is reset, as under cudaDeviceReset.
START_TEST(kernels_and_plans_outlast_a_reset) {
  tk_kernel *reverse = kernel_of(test_kernels, "reverse");
  tk_plan *gather;
  tk_timer *timer;
  OK(tk_prepare(kernel_of(test_kernels, "gather"),
                ARGS(VECTOR(NULL, COUNT), TENSOR(GPU(0), TK_I32, NULL, 2), VECTOR(NULL, 2)),
                &gather));
  OK(tk_timer_create(0, &timer));
  for (int round = 0; round < 3; round++) {
    float *a;
    OK(tk_device_alloc(0, 2 * sizeof counting, (void **)&a));
    float *ids = a + COUNT, *y = ids + 4;
    OK(tk_copy_to_device(0, a, counting, sizeof counting, NULL));
    OK(tk_copy_to_device(0, ids, (int32_t[]){0, 1000}, 8, NULL));
    tk_arg args[] = {VECTOR(a, COUNT), TENSOR(GPU(0), TK_I32, ids, 2), VECTOR(y, 2)};
    OK(tk_launch(reverse, ARGS(args[0], ANY_LENGTH), NULL));
    OK(tk_plan_launch(gather, args, 3, NULL));
    expect_floats(0, y, (float[]){1023, 23}, 2);
    OK(tk_copy_to_device(0, ids, &(int32_t){-1}, 4, NULL));
    OK(tk_plan_launch(gather, args, 3, NULL));
    FAILS(tk_wait(0, NULL), TK_ERROR_BOUNDS, "test.tk:2:");
    if (_i) make_primary_context_current();
    ck_assert_int_eq(DRIVER(cuDevicePrimaryCtxReset_v2, int)(0), 0);
  }
  FAILS(tk_timer_start(timer, NULL), TK_ERROR_DEVICE_LOST, "was reset");
  tk_timer_destroy(timer);
}
END_TEST

START_TEST(two_streams_run_one_plan_at_once) {
  tk_kernel *reverse = kernel_of(test_kernels, "reverse");
  float *a[] = {upload_counting(), upload(0, counting + 1, sizeof counting - sizeof(float))};
  tk_stream streams[2];
  for (int i = 0; i < 2; i++) OK(tk_stream_create(0, &streams[i]));
  for (int i = 0; i < 2 * 51; i++)
    OK(tk_launch(reverse, ARGS(VECTOR(a[i % 2], 1000), ANY_LENGTH), streams[i % 2]));
  for (int i = 0; i < 2; i++) {
    OK(tk_wait(0, streams[i]));
    expect_line(a[i], 999.0F + (float)i, -1, 1000);
    OK(tk_stream_destroy(0, streams[i]));
  }
}
END_TEST

START_TEST(hand_written_cuda_is_compiled_found_and_launched) {
  static const char source[] = "extern \"C\" __global__ void fill(float *y, int n) {\n"
                               "  int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
                               "  if (i < n) y[i] = STEP * i;\n"
                               "}\n";
  tk_module *module;
  tk_function *fill;
  float *y = upload(0, NULL, 3000 * sizeof(float));
  FAILS(tk_module_compile(0, source, "fill.cu", NULL, &module), TK_ERROR_COMPILE, "STEP");
  REFUSED(tk_module_load(0, source, sizeof source, &module), "not a whole cubin");
  OK(tk_module_compile(0, source, "fill.cu", (const char *[]){"-DSTEP=5", NULL}, &module));
  REFUSED(tk_module_function(module, "full", &fill), "no function `full`");
  OK(tk_module_function(module, "fill", &fill));
  void *arguments[] = {&y, &(int){3000}};
  tk_launch_config config = {.struct_size = sizeof config, .grid = {2}, .block = {32}};
  OK(tk_function_launch(fill, &config, arguments, NULL));
  expect_floats(0, y + 63, (float[]){315, 0}, 2);
  config =
      (tk_launch_config){.struct_size = sizeof config, .threads = 3000, .shared_bytes = 60 << 10};
  OK(tk_function_launch(fill, &config, arguments, NULL));
  expect_line(y, 0, 5, 3000);
  config.shared_bytes = 1 << 20;
  FAILS(tk_function_launch(fill, &config, arguments, NULL), TK_ERROR_OUT_OF_RESOURCES,
        "shared memory");
  tk_module_destroy(module);
}
END_TEST

START_TEST(an_emitted_cubin_loads_as_a_module) {
  tk_emit_options options = {.struct_size = sizeof options, .kind = TK_EMIT_CUBIN};
  tk_module *module;
  tk_function *function;
  char *cubin;
  size_t bytes;
  OK(tk_emit(NULL, kernel_of(test_kernels, "scale"), NULL, 0, &options, &cubin, &bytes));
  REFUSED(tk_module_load(0, cubin, bytes / 2, &module), "not a whole cubin");
  OK(tk_module_load(0, cubin, bytes, &module));
  tk_free(cubin);
  OK(tk_module_function(module, "tk_scale_y", &function));
  tk_module_destroy(module);
}
END_TEST

START_TEST(running_out_of_memory_leaves_room_to_retry) {
  void *memory;
  FAILS(tk_device_alloc(0, (size_t)1 << 46, &memory), TK_ERROR_OUT_OF_MEMORY,
        "CUDA_ERROR_OUT_OF_MEMORY");
  expect_line(upload_counting(), 0, 1, COUNT);
}
END_TEST

// ---- Threads ----

typedef struct {
  pthread_t thread;
  int number;
  tk_kernel *reverse, *gather;
  pthread_barrier_t *start;
} Worker;

// Any thread may be told of any other's bounds error, and then tries again.
#define DESPITE_OTHERS(call)                                                                       \
  while ((call) != TK_OK) ck_assert_msg(tk_last_error_is_foreign(), "%s", tk_last_error())

// Threads meet in starting CUDA, in compiling, in the tables of plans and in the words for faults.
static void *serve(void *argument) {
  const Worker *worker = argument;
  int32_t id = worker->number % 2 ? -1 : 0;
  float *a, found;
  tk_stream stream;
  pthread_barrier_wait(worker->start);
  OK(tk_stream_create(0, &stream));
  OK(tk_device_alloc(0, sizeof counting, (void **)&a));
  for (int round = 0; round < 12; round++) {
    int length = 8 + (worker->number + round) % 3;
    DESPITE_OTHERS(tk_copy_to_device(0, a, counting, sizeof counting, stream));
    DESPITE_OTHERS(tk_copy_to_device(0, a + 16, &id, sizeof id, stream));
    DESPITE_OTHERS(tk_launch(worker->reverse, ARGS(VECTOR(a, length)), stream));
    DESPITE_OTHERS(tk_launch(
        worker->gather, ARGS(VECTOR(a, 8), TENSOR(GPU(0), TK_I32, a + 16, 1), VECTOR(a + 32, 1)),
        stream));
    tk_status status = tk_wait(0, stream);
    bool own_error = status == TK_ERROR_BOUNDS && !tk_last_error_is_foreign();
    if (own_error != !!id) ck_abort_msg("thread %d got status %d", worker->number, status);
    DESPITE_OTHERS(tk_copy_to_host(0, &found, a + 32, sizeof found, stream));
    if (!id && found != (float)length - 1) ck_abort_msg("thread %d got %g", worker->number, found);
  }
  OK(tk_device_free(0, a));
  OK(tk_stream_destroy(0, stream));
  return NULL;
}

START_TEST(sixteen_new_threads_share_the_handles) {
  Worker workers[16];
  pthread_barrier_t start;
  pthread_barrier_init(&start, NULL, COUNT_OF(workers));
  Worker shared = {.reverse = kernel_of(test_kernels, "reverse"),
                   .gather = kernel_of(test_kernels, "gather"),
                   .start = &start};
  for (int i = 0; i < COUNT_OF(workers); i++, shared.number++) {
    workers[i] = shared;
    ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, serve, &workers[i]), 0);
  }
  for (int i = 0; i < COUNT_OF(workers); i++)
    ck_assert_int_eq(pthread_join(workers[i].thread, NULL), 0);
}
END_TEST

// Each TAG is another plan with the same code, so that only one is compiled.
static const char tagged[] = "kernel k[TAG](inout a: f32[4]) { a[i] = a[i] + 1 }";
enum { TAGS = 300 }; // more plans than a kernel keeps

static void *count_with_every_tag(void *kernel) {
  static _Atomic int threads;
  int step = 1 + 6 * threads++;
  float *a;
  OK(tk_device_alloc(0, 4 * sizeof *a, (void **)&a));
  OK(tk_device_fill(0, a, 0, 4 * sizeof *a, NULL));
  for (int i = 0; i < TAGS; i++)
    OK(tk_launch(kernel,
                 ARGS(VECTOR(a, 4), tk_size_arg("TAG", i * step % TAGS), tk_static_arg("TAG")),
                 NULL));
  expect_line(a, TAGS, 0, 4);
  OK(tk_device_free(0, a));
  return NULL;
}

START_TEST(plans_go_while_threads_launch_them) {
  pthread_t threads[4];
  tk_kernel *kernel = kernel_of(tagged, "k");
  for (int i = 0; i < COUNT_OF(threads); i++)
    ck_assert_int_eq(pthread_create(&threads[i], NULL, count_with_every_tag, kernel), 0);
  for (int i = 0; i < COUNT_OF(threads); i++) ck_assert_int_eq(pthread_join(threads[i], NULL), 0);
}
END_TEST

// ---- Hardware ----

// Both kernels are first compiled under the strictest capture, and one takes scratch from the pool.
START_TEST(a_graph_replays_and_outlives_its_program) {
  float *a = upload_counting(), *y = upload_counting();
  int32_t *ids = upload(0, (int32_t[]){0, 1000}, 8);
  void *graph, *runnable;
  tk_program *program;
  tk_stream stream;
  make_primary_context_current();
  OK(tk_stream_create(0, &stream));
  OK(tk_program_create(test_kernels, "test.tk", NULL, &program));
  ck_assert_int_eq(DRIVER(cuStreamBeginCapture_v2, tk_stream, int)(stream, 0), 0);
  OK(tk_launch(tk_program_kernel_at(program, 2), ARGS(VECTOR(a, COUNT), ANY_LENGTH), stream));
  OK(tk_launch(tk_program_kernel_at(program, 1),
               ARGS(VECTOR(a, COUNT), TENSOR(GPU(0), TK_I32, ids, 2), VECTOR(y, 2)), stream));
  ck_assert_int_eq(DRIVER(cuStreamEndCapture, tk_stream, void **)(stream, &graph), 0);
  ck_assert_int_eq(
      DRIVER(cuGraphInstantiateWithFlags, void **, void *, uint64_t)(&runnable, graph, 0), 0);
  expect_line(a, 0, 1, COUNT);

  int (*replay)(void *, tk_stream) = DRIVER(cuGraphLaunch, void *, tk_stream);
  ck_assert_int_eq(replay(runnable, NULL), 0);
  expect_floats(0, y, (float[]){1023, 23}, 2);
  OK(tk_copy_to_device(0, ids, &(int32_t){-1}, sizeof *ids, NULL));
  ck_assert_int_eq(replay(runnable, NULL), 0);
  FAILS(tk_wait(0, NULL), TK_ERROR_BOUNDS, "test.tk:2:");
  tk_program_destroy(program);
  ck_assert_int_eq(replay(runnable, stream), 0);
  FAILS(tk_wait(0, stream), TK_ERROR_BOUNDS, "test.tk:2:");
  expect_line(a, COUNT - 1, -1, COUNT);
}
END_TEST

START_TEST(plans_go_without_spoiling_a_capture) {
  tk_kernel *kernel = kernel_of(tagged, "k");
  float *a = upload(0, NULL, 16), *b = upload(0, NULL, 16);
  void *graph, *runnable;
  tk_stream captured, other;
  make_primary_context_current();
  OK(tk_stream_create(0, &captured));
  OK(tk_stream_create(0, &other));
  ck_assert_int_eq(DRIVER(cuStreamBeginCapture_v2, tk_stream, int)(captured, 0), 0);
  OK(tk_launch(kernel, ARGS(VECTOR(a, 4), tk_size_arg("TAG", TAGS), tk_static_arg("TAG")),
               captured));
  for (int tag = 0; tag < TAGS; tag++)
    OK(tk_launch(kernel, ARGS(VECTOR(b, 4), tk_size_arg("TAG", tag), tk_static_arg("TAG")), other));
  ck_assert_int_eq(DRIVER(cuStreamEndCapture, tk_stream, void **)(captured, &graph), 0);
  ck_assert_int_eq(
      DRIVER(cuGraphInstantiateWithFlags, void **, void *, uint64_t)(&runnable, graph, 0), 0);
  ck_assert_int_eq(DRIVER(cuGraphLaunch, void *, tk_stream)(runnable, other), 0);
  OK(tk_wait(0, other));
  expect_line(a, 1, 0, 4);
  expect_line(b, TAGS, 0, 4);
}
END_TEST

// Queues a launch that goes outside a tensor, behind long work.
static tk_program *queue_late_error(tk_stream *stream) {
  const size_t bytes = (size_t)1 << 30;
  tk_program *program;
  tk_plan *plan;
  void *large = upload(0, NULL, bytes);
  tk_arg args[] = {VECTOR(upload_counting(), COUNT),
                   TENSOR(GPU(0), TK_I32, upload(0, (int32_t[]){1, -100}, 8), 2),
                   VECTOR(upload_counting(), 2)};
  OK(tk_stream_create(0, stream));
  OK(tk_program_create(test_kernels, "test.tk", NULL, &program));
  OK(tk_prepare(tk_program_kernel_at(program, 1), args, 3, &plan));
  for (int i = 0; i < 500; i++) OK(tk_device_fill(0, large, 0, bytes, *stream));
  OK(tk_plan_launch(plan, args, 3, *stream));
  ck_assert_int_ne(DRIVER(cuStreamQuery, tk_stream)(*stream), 0);
  return program;
}

// Plans that go to make room rely on this too.
START_TEST(unloading_waits_for_a_queued_launch) {
  tk_stream stream;
  tk_program_destroy(queue_late_error(&stream));
  ck_assert_int_eq(DRIVER(cuStreamQuery, tk_stream)(stream), 0);
  FAILS(tk_wait(0, stream), TK_ERROR_BOUNDS, "test.tk:2:");
}
END_TEST

START_TEST(exit_waits_for_a_queued_error) {
  char printed[1024] = "";
  int outcome;
  FILE *errors = tmpfile();
  pid_t child = fork();
  if (!child) {
    dup2(fileno(errors), STDERR_FILENO);
    queue_late_error(&(tk_stream){NULL});
    exit(0);
  }
  ck_assert(waitpid(child, &outcome, 0) == child && outcome == 0);
  ck_assert_int_ge(pread(fileno(errors), printed, sizeof printed - 1, 0), 0);
  fclose(errors);
  ck_assert_ptr_nonnull(strstr(printed, "bounds error that nothing took:\ntest.tk:2:"));
}
END_TEST

// With their groups ignored, its multiprocessors need not lie where a cluster can use them
// together.
static void enter_small_green_context(void) {
  enum { SM_RESOURCE = 1, IGNORE_GROUPS = 1, DEFAULT_STREAM = 1 };
  uint64_t whole[64] = {0}, part[64] = {0}; // each has room for a CUdevResource
  void *description, *green, *context;
  unsigned parts = 1;
  OK(tk_wait_all(0));
  ck_assert_int_eq(DRIVER(cuDeviceGetDevResource, int, void *, int)(0, whole, SM_RESOURCE), 0);
  ck_assert_int_eq(DRIVER(cuDevSmResourceSplitByCount, void *, unsigned *, void *, void *, unsigned,
                          unsigned)(part, &parts, whole, NULL, IGNORE_GROUPS, 4),
                   0);
  ck_assert_int_eq(
      DRIVER(cuDevResourceGenerateDesc, void **, void *, unsigned)(&description, part, 1), 0);
  ck_assert_int_eq(DRIVER(cuGreenCtxCreate, void **, void *, int, unsigned)(&green, description, 0,
                                                                            DEFAULT_STREAM),
                   0);
  ck_assert_int_eq(DRIVER(cuCtxFromGreenCtx, void **, void *)(&context, green), 0);
  ck_assert_int_eq(DRIVER(cuCtxSetCurrent, void *)(context), 0);
}

START_TEST(long_rows_run_in_a_small_green_context) {
  enum { ROWS = 256, ROW = 1 << 17 };
  tk_kernel *kernel = kernel_of("kernel k(x: f32[M, N]) -> (y: f32[M, N]) {\n"
                                "  y[m, n] = (x[m, n] + 1) / sum[j](x[m, j] + 1)\n"
                                "}",
                                "k");
  float *x = upload(0, NULL, sizeof *x * ROWS * ROW), *y = upload(0, NULL, sizeof *y * ROWS * ROW);
  OK(tk_launch(kernel, ARGS(MATRIX(x, ROWS, ROW), MATRIX(y, ROWS, ROW)), NULL));
  OK(tk_device_fill(0, y, 0, sizeof *y * ROWS * ROW, NULL));
  enter_small_green_context();
  OK(tk_launch(kernel, ARGS(MATRIX(x, ROWS, ROW), MATRIX(y, ROWS, ROW)), NULL));
  expect_line(y + (size_t)ROWS * ROW - COUNT, 1.0F / ROW, 0, COUNT);
}
END_TEST

START_TEST(a_tensor_may_have_over_two_billion_elements) {
  static const char source[] = "kernel mark[N]() -> (y: u8[N]) { y[i] = u8(i % 251) }\n"
                               "kernel total(x: u8[N]) -> (s: i64[1]) { s[k] = sum[i](i64(x[i])) }";
  int64_t length = (INT64_C(1) << 31) + 1001, rest = length % 251, sum;
  uint8_t *bytes = upload(0, NULL, length), last;
  int64_t *total = upload(0, NULL, sizeof sum);
  tk_arg tensor = TENSOR(GPU(0), TK_U8, bytes, length);
  tk_arg dynamic = _i ? tk_dynamic_arg("N") : tk_size_arg("N", length);
  OK(tk_launch(kernel_of(source, "mark"), ARGS(tensor, tk_size_arg("N", length), dynamic), NULL));
  OK(tk_copy_to_host(0, &last, bytes + length - 1, 1, NULL));
  ck_assert_int_eq(last, (length - 1) % 251);
  OK(tk_launch(kernel_of(source, "total"), ARGS(tensor, TENSOR(GPU(0), TK_I64, total, 1), dynamic),
               NULL));
  OK(tk_copy_to_host(0, &sum, total, sizeof sum, NULL));
  ck_assert_int_eq(sum, length / 251 * (250 * 251 / 2) + rest * (rest - 1) / 2);
}
END_TEST

int main(void) {
  for (int i = 0; i < COUNT; i++) counting[i] = (float)i;
  setenv("CK_DEFAULT_TIMEOUT", "120", 0);
  Suite *suite = suite_create("serving");
  TCase *tests = add_api_case(suite, "launches", false);
  tcase_add_test(tests, one_handle_takes_aligned_then_misaligned_views);
  tcase_add_test(tests, strides_may_be_zero_negative_or_odd_and_tensors_empty);
  tcase_add_test(tests, one_plan_serves_any_count_of_rows);
  tcase_add_test(tests, a_stride_that_follows_a_dynamic_size_is_dynamic);
  tcase_add_test(tests, scratch_comes_from_the_caller_or_the_pool);
  tcase_add_test(tests, a_bounds_error_reaches_the_next_call_and_its_own_stream_and_harms_nothing);
  tcase_add_test(tests, two_streams_run_one_plan_at_once);
  tcase_add_test(tests, hand_written_cuda_is_compiled_found_and_launched);
  tcase_add_test(tests, an_emitted_cubin_loads_as_a_module);
  tcase_add_test(tests, running_out_of_memory_leaves_room_to_retry);
  tcase_add_loop_test(tests, kernels_and_plans_outlast_a_reset, 0, 2);
  tests = add_api_case(suite, "threads", false);
  tcase_add_test(tests, sixteen_new_threads_share_the_handles);
  tcase_add_test(tests, plans_go_while_threads_launch_them);
  tests = add_api_case(suite, "hardware", false);
  tcase_add_test(tests, a_graph_replays_and_outlives_its_program);
  tcase_add_test(tests, plans_go_without_spoiling_a_capture);
  tcase_add_test(tests, unloading_waits_for_a_queued_launch);
  tcase_add_test(tests, exit_waits_for_a_queued_error);
  tcase_add_test(tests, long_rows_run_in_a_small_green_context);
  tcase_add_loop_test(tests, a_tensor_may_have_over_two_billion_elements, 0, 2);
  SRunner *runner = srunner_create(suite);
  srunner_run_all(runner, CK_ENV);
  bool passed = srunner_ntests_run(runner) && !srunner_ntests_failed(runner);
  srunner_free(runner);
  return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
