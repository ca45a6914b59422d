// How tkc treats the driver, seen through the fake one.
#include "runtime/driver.h"
#include "tests/shim/shim.h"
#include "tests/unit/api_support.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

// The fake device's memory is the host's.
static _Alignas(16) float x[4] = {1, 2, 3, 4}, y[4];
static _Alignas(16) int32_t ids[4] = {3, 0, 0, 1};

static tk_status launch_scale(tk_kernel *scale, int device, tk_stream stream) {
  return tk_launch(scale,
                   ARGS(tk_float_arg(2), TENSOR(GPU(device), TK_F32, x, 2, 2),
                        TENSOR(GPU(device), TK_F32, y, 2, 2)),
                   stream);
}

static tk_status launch_gather(tk_kernel *gather, tk_stream stream) {
  return tk_launch(gather,
                   ARGS(TENSOR(GPU(0), TK_F32, x, 4), TENSOR(GPU(0), TK_I32, ids, 4),
                        TENSOR(GPU(0), TK_F32, y, 4)),
                   stream);
}

static CUcontext current_context(void) {
  CUcontext context = NULL;
  DRIVER(cuCtxGetCurrent, CUcontext *)(&context);
  return context;
}

// ---- Each call fails in turn ----

typedef struct {
  tk_program *program;
  tk_module *module;
  tk_timer *timer;
  tk_stream stream;
  void *memory;
} Held;

static tk_status use_kernels(Held *held) {
  tk_plan *plan;
  bool idle;
  tk_arg a = TENSOR(GPU(0), TK_F32, held->memory, 4);
  TRY(tk_program_create(test_kernels, NULL, NULL, &held->program));
  TRY(launch_gather(tk_program_kernel_at(held->program, 1), held->stream));
  TRY(tk_prepare(tk_program_kernel_at(held->program, 2), &a, 1, &plan));
  TRY(tk_plan_launch(plan, &a, 1, held->stream));
  TRY(tk_poll(0, held->stream, &idle));
  return tk_wait(0, held->stream);
}

static tk_status use_module(Held *held) {
  tk_function *function;
  tk_launch_config config = {.struct_size = sizeof config, .threads = 1, .shared_bytes = 64};
  TRY(tk_module_compile(0, "extern \"C\" __global__ void nothing() {}", NULL, NULL, &held->module));
  TRY(tk_module_function(held->module, "nothing", &function));
  return tk_function_launch(function, &config, NULL, held->stream);
}

static tk_status use_everything(Held *held) {
  tk_device_info info = {.struct_size = sizeof info};
  double seconds;
  TRY(tk_device_describe(0, &info));
  TRY(tk_stream_create(0, &held->stream));
  TRY(tk_device_alloc(0, 2 * sizeof x, &held->memory));
  TRY(tk_device_fill(0, held->memory, 0, sizeof x, held->stream));
  TRY(tk_copy_to_device(0, held->memory, x, sizeof x, held->stream));
  TRY(tk_timer_create(0, &held->timer));
  TRY(tk_timer_start(held->timer, held->stream));
  TRY(use_kernels(held));
  TRY(use_module(held));
  TRY(tk_timer_stop(held->timer, held->stream));
  TRY(tk_timer_seconds(held->timer, &seconds));
  TRY(tk_copy_on_device(0, (float *)held->memory + 4, held->memory, sizeof x, held->stream));
  TRY(tk_copy_to_host(0, y, (float *)held->memory + 4, sizeof y, held->stream));
  return tk_wait_all(0);
}

// All that may stay is the primary context, and its pool.
static void release(Held *held) {
  tk_program_destroy(held->program);
  tk_module_destroy(held->module);
  tk_timer_destroy(held->timer);
  OK(tk_device_free(0, held->memory));
  OK(tk_stream_destroy(0, held->stream));
  *held = (Held){0};
  for (ShimResource kind = 0; kind < SHIM_RESOURCE_KINDS; kind++)
    ck_assert_int_le(SHIM(shim_live)(kind), kind == SHIM_CONTEXT || kind == SHIM_POOL);
  ck_assert_ptr_null(current_context());
}

static const struct {
  const char *family;
  int code;
  tk_status status;
} failures[] = {
    {"cu", 2, TK_ERROR_OUT_OF_MEMORY}, {"cu", 700, TK_ERROR_DEVICE_LOST},
    {"cu", 12345, TK_ERROR_DRIVER},    {"nvrtc", 1, TK_ERROR_OUT_OF_MEMORY},
    {"nvrtc", 11, TK_ERROR_COMPILE},
};

enum { SURVIVED = 0, RAN_OUT_OF_CALLS = 42 };

static int survive_failure(int failure, long nth) {
  Held held = {0};
  OK(tk_cache_clear());
  SHIM(shim_fail)(failures[failure].family, nth, failures[failure].code);
  tk_status status = use_everything(&held);
  const char *call = SHIM(shim_failed_call)();
  SHIM(shim_fail)(NULL, 0, 0);
  // The bus is asked for only to find the sensors, which are optional.
  if (!call || !strcmp(call, "cuDeviceGetPCIBusId")) {
    OK(status);
  } else {
    char words[64];
    snprintf(words, sizeof words, "%.*s failed with", (int)strcspn(call, "_"), call);
    FAILS(status, failures[failure].status, words);
    ck_assert_int_eq(tk_last_cuda_code(), failures[failure].code);
    ck_assert_ptr_nonnull(strstr(tk_last_error(), ".c:"));
  }
  release(&held);
  OK(use_everything(&held));
  ck_assert(y[0] == 4 && y[1] == 3 && y[2] == 2 && y[3] == 1);
  release(&held);
  return call ? SURVIVED : RAN_OUT_OF_CALLS;
}

// Each failure gets a process in which CUDA has not started. Under AddressSanitizer, a leak of host
// memory changes how that process exits.
START_TEST(each_call_may_fail) {
  long nth = 0;
  for (int outcome = SURVIVED; outcome == SURVIVED;) {
    nth++;
    pid_t child = fork();
    if (!child) exit(survive_failure(_i, nth));
    ck_assert_int_eq(waitpid(child, &outcome, 0), child);
    ck_assert_msg(WIFEXITED(outcome), "failing call %ld ends in a crash", nth);
    outcome = WEXITSTATUS(outcome);
    ck_assert_msg(outcome == SURVIVED || outcome == RAN_OUT_OF_CALLS, "failing call %ld goes wrong",
                  nth);
  }
  ck_assert_int_gt(nth, strcmp(failures[_i].family, "cu") ? 15 : 100);
}
END_TEST

// ---- Single behaviours ----

START_TEST(a_launch_without_resources_says_so) {
  tk_kernel *scale = kernel_of(test_kernels, "scale");
  SHIM(shim_fail)("cuLaunchKernel", 1, 701);
  FAILS(launch_scale(scale, 0, NULL), TK_ERROR_OUT_OF_RESOURCES, "too many resources requested");
  ck_assert_int_eq(tk_last_cuda_code(), 701);
  REFUSED(tk_launch(scale, NULL, 0, NULL), "missing");
  ck_assert_int_eq(tk_last_cuda_code(), 0);
}
END_TEST

START_TEST(missing_and_old_libraries_are_named) {
  int number;
  setenv("TKC_SHIM_DEVICES", "0", 1);
  FAILS(tk_device_count(&number), TK_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE");
  setenv("TKC_SHIM_DEVICES", "1", 1);
  setenv("TKC_SHIM_DRIVER", "11080", 1);
  FAILS(tk_device_count(&number), TK_ERROR_LIBRARY, "libcuda.so.1 is too old: it is of CUDA 11.8");
  unsetenv("TKC_SHIM_DRIVER");
  FAILS(tk_wait(1, NULL), TK_ERROR_NO_DEVICE, "there is no GPU 1");
  setenv("TKC_SHIM_NVRTC", "11", 1);
  FAILS(tk_nvrtc_version(&number, NULL), TK_ERROR_LIBRARY, "too old: it is NVRTC 11");
  setenv("TKC_NVRTC", "libm.so.6", 1);
  FAILS(tk_nvrtc_version(&number, NULL), TK_ERROR_LIBRARY, "lacks nvrtcVersion");
  setenv("TKC_NVRTC", "/nowhere/libnvrtc.so", 1);
  FAILS(tk_nvrtc_version(&number, NULL), TK_ERROR_LIBRARY, "TKC_NVRTC=/nowhere/libnvrtc.so");
}
END_TEST

static const struct {
  const char *driver, *arch, *chosen;
} machines[] = {
    {"13000", "90", "/cu13/"}, {"12040", "90", "/cuda_nvrtc/"}, {"13000", "70", "/cuda_nvrtc/"}};

// The second time round, CUDA has yet to start, so only the driver can count.
START_TEST(nvrtc_is_chosen_among_wheels_by_driver_and_gpu) {
  char command[1024];
  const char *path;
  int number, machine = _i % COUNT_OF(machines);
  snprintf(command, sizeof command,
           "mkdir -p %1$s/cu13/lib %1$s/cuda_nvrtc/lib && cp %2$s %1$s/cu13/lib/libnvrtc.so.13 && "
           "cp %2$s %1$s/cuda_nvrtc/lib/libnvrtc.so.12",
           test_folder(), getenv("TKC_NVRTC"));
  ck_assert_int_eq(system(command), 0);
  unsetenv("TKC_NVRTC");
  setenv("TKC_SHIM_DRIVER", machines[machine].driver, 1);
  setenv("TKC_SHIM_ARCH", machines[machine].arch, 1);
  if (_i == machine) {
    OK(tk_nvrtc_search(test_folder()));
    OK(tk_device_count(&number));
  } else {
    snprintf(command, sizeof command, ":/nowhere:%s", test_folder());
    setenv("TKC_NVRTC_FOLDERS", command, 1);
  }
  OK(tk_nvrtc_version(&number, &path));
  ck_assert_ptr_eq(strstr(path, test_folder()), path);
  ck_assert_ptr_nonnull(strstr(path, machines[machine].chosen));
}
END_TEST

// Code for other machines is still made, and is not then taken from the cache for this one.
START_TEST(an_nvrtc_that_the_driver_refuses_is_named_with_the_cure) {
  tk_kernel *scale = kernel_of(test_kernels, "scale");
  tk_emit_options options = {.struct_size = sizeof options, .kind = TK_EMIT_CUBIN};
  char *cubin;
  setenv("TKC_SHIM_DRIVER", "12040", 1);
  setenv("TKC_SHIM_NVRTC", "13", 1);
  OK(tk_emit(NULL, scale, ARGS(tk_size_arg("M", 2), tk_size_arg("N", 2)), &options, &cubin, NULL));
  tk_free(cubin);
  FAILS(launch_scale(scale, 0, NULL), TK_ERROR_LIBRARY,
        "needs a driver of CUDA 13, but this one is of 12.4");
  ck_assert(strstr(tk_last_error(), "is NVRTC 13.") && strstr(tk_last_error(), "nvrtc-cu12"));
}
END_TEST

START_TEST(a_driver_that_is_shutting_down_is_no_error_in_clean_up) {
  void *memory[2];
  setenv("TKC_ABORT", "1", 1);
  OK(tk_device_alloc(0, 16, &memory[0]));
  OK(tk_device_alloc(0, 16, &memory[1]));
  SHIM(shim_fail)("cuMemFree", 1, CUDA_ERROR_DEINITIALIZED);
  OK(tk_device_free(0, memory[0]));
  SHIM(shim_fail)("cu", 1, CUDA_ERROR_DEINITIALIZED);
  OK(tk_device_free(0, memory[1]));
}
END_TEST

static int outcome_in_child(tk_kernel *scale) {
  int outcome;
  pid_t child = fork();
  if (!child) {
    tk_status status = launch_scale(scale, 0, NULL);
    _exit(status == TK_OK || strstr(tk_last_error(), "forked after CUDA started") ? (int)status
                                                                                  : 99);
  }
  ck_assert_int_eq(waitpid(child, &outcome, 0), child);
  ck_assert(WIFEXITED(outcome));
  return WEXITSTATUS(outcome);
}

START_TEST(a_process_may_fork_only_before_it_launches) {
  tk_kernel *scale = kernel_of(test_kernels, "scale");
  ck_assert_int_eq(outcome_in_child(scale), TK_OK);
  OK(launch_scale(scale, 0, NULL));
  ck_assert_int_eq(outcome_in_child(scale), TK_ERROR_NO_DEVICE);
  OK(launch_scale(scale, 0, NULL));
}
END_TEST

START_TEST(tkc_sync_blames_the_launch_itself) {
  setenv("TKC_SYNC", "1", 1);
  tk_kernel *gather = kernel_of(test_kernels, "gather");
  SHIM(shim_fail)("cuStreamSynchronize", 1, 700);
  FAILS(launch_gather(gather, NULL), TK_ERROR_DEVICE_LOST, "launching tk_gather");
  ids[2] = 4;
  FAILS(launch_gather(gather, NULL), TK_ERROR_BOUNDS, "test.tk:2:");
  OK(tk_wait(0, NULL));
}
END_TEST

START_TEST(tkc_abort_stops_at_the_failed_call) {
  setenv("TKC_ABORT", "1", 1);
  ck_assert_ptr_nonnull(freopen("/dev/null", "w", stderr));
  SHIM(shim_fail)("cuInit", 1, 999);
  end_api_test();
  tk_wait(0, NULL);
}
END_TEST

START_TEST(the_callers_context_is_used_and_left_as_found) {
  setenv("TKC_SHIM_DEVICES", "2", 1);
  tk_program *program;
  CUcontext own;
  OK(tk_program_create(test_kernels, NULL, NULL, &program));
  tk_kernel *scale = tk_program_kernel_at(program, 0);
  OK(driver_start());
  ck_assert_int_eq(DRIVER(cuCtxCreate_v2, CUcontext *, unsigned, int)(&own, 0, 0), 0);
  OK(launch_scale(scale, 0, NULL));
  ck_assert_int_eq(SHIM(shim_live)(SHIM_CONTEXT), 1);
  OK(launch_scale(scale, 1, NULL));
  OK(launch_scale(scale, 0, NULL));
  ck_assert_int_eq(SHIM(shim_live)(SHIM_CONTEXT), 2);
  ck_assert_int_eq(SHIM(shim_live)(SHIM_MODULE), 2);
  ck_assert_float_eq(y[3], 8);
  tk_program_destroy(program);
  ck_assert_int_eq(SHIM(shim_live)(SHIM_MODULE), 0);
  ck_assert_ptr_eq(current_context(), own);
}
END_TEST

START_TEST(captured_code_outlives_its_program) {
  tk_program *program;
  tk_stream stream;
  OK(tk_program_create(test_kernels, NULL, NULL, &program));
  OK(tk_stream_create(0, &stream));
  OK(launch_scale(tk_program_kernel_at(program, 0), 0, stream));
  SHIM(shim_capture)(stream, true);
  OK(launch_gather(tk_program_kernel_at(program, 1), stream));
  tk_program_destroy(program);
  ck_assert_int_eq(SHIM(shim_live)(SHIM_MODULE), 1);
}
END_TEST

#ifdef __SANITIZE_ADDRESS__
int __sanitizer_install_malloc_and_free_hooks(void (*)(const void *, size_t),
                                              void (*)(const void *));

static long allocations;
static void count_allocation(const void *memory, size_t bytes) { allocations += memory && bytes; }
static void ignore_free(const void *memory) { (void)memory; }
static int launch_nothing(void) { return 0; }

START_TEST(a_warm_launch_takes_no_heap_memory) {
  tk_kernel *gather = kernel_of(test_kernels, "gather");
  __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_free);
  OK(launch_gather(gather, NULL));
  driver.cuLaunchKernel = (void *)launch_nothing; // the fake one allocates
  long cold = allocations;
  OK(launch_gather(gather, NULL));
  long warm = allocations - cold;
  ck_assert(cold > 0 && warm == 0);
}
END_TEST
#endif

Suite *driver_suite(void) {
  Suite *suite = suite_create("driver");
  TCase *tests = add_api_case(suite, "driver", true);
  tcase_set_timeout(tests, 600);
  tcase_add_loop_test(tests, each_call_may_fail, 0, COUNT_OF(failures));
  tcase_add_test(tests, a_launch_without_resources_says_so);
  tcase_add_test(tests, missing_and_old_libraries_are_named);
  tcase_add_loop_test(tests, nvrtc_is_chosen_among_wheels_by_driver_and_gpu, 0,
                      COUNT_OF(machines) + 2);
  tcase_add_test(tests, an_nvrtc_that_the_driver_refuses_is_named_with_the_cure);
  tcase_add_test(tests, a_driver_that_is_shutting_down_is_no_error_in_clean_up);
  tcase_add_test(tests, a_process_may_fork_only_before_it_launches);
  tcase_add_test(tests, tkc_sync_blames_the_launch_itself);
  tcase_add_test_raise_signal(tests, tkc_abort_stops_at_the_failed_call, SIGABRT);
  tcase_add_test(tests, the_callers_context_is_used_and_left_as_found);
  tcase_add_test(tests, captured_code_outlives_its_program);
#ifdef __SANITIZE_ADDRESS__
  tcase_add_test(tests, a_warm_launch_takes_no_heap_memory);
#endif
  return suite;
}
