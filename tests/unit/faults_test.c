// How a bounds error gets from the fake GPU to a caller.
#include "tests/unit/api_support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

// The fake device's memory is the host's.
static _Alignas(16) float x[4] = {1, 2, 3, 4}, y[4];
static _Alignas(16) int32_t bad_ids[4] = {3, -100, 0, 1};

#define VECTOR(device, memory) TENSOR(GPU(device), TK_F32, memory, 4)
#define SCALING(device)                                                                            \
  ARGS(tk_float_arg(2), TENSOR(GPU(device), TK_F32, x, 2, 2), TENSOR(GPU(device), TK_F32, y, 2, 2))

static void go_outside(tk_kernel *gather, tk_stream stream) {
  OK(tk_launch(gather, ARGS(VECTOR(0, x), TENSOR(GPU(0), TK_I32, bad_ids, 4), VECTOR(0, y)),
               stream));
}

static tk_status launch(void) {
  return tk_launch(kernel_of(test_kernels, "scale"), SCALING(0), NULL);
}

static tk_status launch_plan(void) {
  tk_plan *plan;
  OK(tk_prepare(kernel_of(test_kernels, "scale"), SCALING(0), &plan));
  return tk_plan_launch(plan, SCALING(0), NULL);
}

static tk_status launch_function(void) {
  tk_module *module;
  tk_function *function;
  tk_launch_config config = {.struct_size = sizeof config, .threads = 1};
  OK(tk_module_compile(0, "extern \"C\" __global__ void nothing() {}", NULL, NULL, &module));
  OK(tk_module_function(module, "nothing", &function));
  tk_status status = tk_function_launch(function, &config, NULL, NULL);
  tk_module_destroy(module);
  return status;
}

static tk_status read_timer(void) {
  tk_timer *timer;
  double seconds;
  OK(tk_timer_create(0, &timer));
  OK(tk_timer_start(timer, NULL));
  OK(tk_timer_stop(timer, NULL));
  tk_status status = tk_timer_seconds(timer, &seconds);
  tk_timer_destroy(timer);
  return status;
}

static tk_status tune(void) {
  tk_tune_options options = {.struct_size = sizeof options, .seconds = 1e-9};
  return tk_tune(kernel_of(test_kernels, "scale"), SCALING(0), NULL, &options, NULL);
}

static tk_status copy_in(void) { return tk_copy_to_device(0, y, x, sizeof x, NULL); }
static tk_status copy_out(void) { return tk_copy_to_host(0, y, x, sizeof x, NULL); }
static tk_status copy_within(void) { return tk_copy_on_device(0, y, x, sizeof x, NULL); }
static tk_status fill(void) { return tk_device_fill(0, y, 0, sizeof y, NULL); }
static tk_status wait_for_stream(void) { return tk_wait(0, NULL); }
static tk_status wait_for_all(void) { return tk_wait_all(0); }
static tk_status poll_stream(void) { return tk_poll(0, NULL, &(bool){false}); }

static tk_status (*const calls[])(void) = {launch, launch_plan,     launch_function, read_timer,
                                           tune,   copy_in,         copy_out,        copy_within,
                                           fill,   wait_for_stream, wait_for_all,    poll_stream};

START_TEST(the_next_call_reports_it_once) {
  go_outside(kernel_of(test_kernels, "gather"), NULL);
  FAILS(calls[_i](), TK_ERROR_BOUNDS, "test.tk:2:");
  OK(calls[_i]());
  OK(tk_wait_all(0));
}
END_TEST

START_TEST(a_launch_that_reports_it_does_nothing) {
  go_outside(kernel_of(test_kernels, "gather"), NULL);
  y[0] = 77;
  FAILS(launch(), TK_ERROR_BOUNDS, "earlier launch; the present call has done nothing");
  ck_assert_float_eq(y[0], 77);
}
END_TEST

START_TEST(its_own_stream_hears_of_it_even_after_another) {
  tk_stream stream;
  setenv("TKC_SHIM_DEVICES", "2", 1);
  OK(tk_stream_create(0, &stream));
  go_outside(kernel_of(test_kernels, "gather"), stream);
  OK(tk_launch(kernel_of(test_kernels, "scale"), SCALING(1), NULL));
  OK(tk_wait_all(1));
  FAILS(launch(), TK_ERROR_BOUNDS, "on another stream");
  OK(launch());
  OK(tk_wait(0, NULL));
  OK(tk_device_fill(0, y, 0, sizeof y, stream));
  FAILS(tk_wait(0, stream), TK_ERROR_BOUNDS, "test.tk:2:");
  OK(tk_wait(0, stream));
}
END_TEST

START_TEST(every_one_of_many_streams_can_report) {
  tk_kernel *gather = kernel_of(test_kernels, "gather");
  for (int i = 0; i < 100; i++) {
    tk_stream stream;
    OK(tk_stream_create(0, &stream));
    go_outside(gather, stream);
    FAILS(tk_device_fill(0, y, 0, sizeof y, stream), TK_ERROR_BOUNDS, "test.tk:2:");
  }
  OK(tk_wait_all(0));
}
END_TEST

enum { PROGRAM, STREAM, CONTEXT, OWNERS };

START_TEST(it_outlives_what_caused_it) {
  tk_program *program;
  tk_stream stream;
  OK(tk_stream_create(0, &stream));
  OK(tk_program_create(test_kernels, "test.tk", NULL, &program));
  go_outside(tk_program_kernel_at(program, 1), stream);
  if (_i == STREAM) OK(tk_stream_destroy(0, stream));
  if (_i == CONTEXT) ck_assert_int_eq(DRIVER(cuDevicePrimaryCtxReset_v2, int)(0), 0);
  tk_program_destroy(program);
  FAILS(launch(), TK_ERROR_BOUNDS, "test.tk:2:");
  OK(launch());
}
END_TEST

enum { LEFT, LEFT_BY_A_DESTROYED_PROGRAM, TAKEN, ENDINGS };

START_TEST(it_is_printed_at_exit_unless_it_was_taken) {
  char printed[1024] = "";
  int outcome;
  FILE *errors = tmpfile();
  pid_t child = fork();
  if (!child) {
    dup2(fileno(errors), STDERR_FILENO);
    go_outside(kernel_of(test_kernels, "gather"), NULL);
    if (_i == LEFT_BY_A_DESTROYED_PROGRAM) end_api_test();
    exit(_i == TAKEN && launch() != TK_ERROR_BOUNDS);
  }
  ck_assert(waitpid(child, &outcome, 0) == child && outcome == 0);
  ck_assert_int_ge(pread(fileno(errors), printed, sizeof printed - 1, 0), 0);
  fclose(errors);
  if (_i == TAKEN)
    ck_assert_str_eq(printed, "");
  else
    ck_assert_ptr_nonnull(strstr(printed, "bounds error that nothing took:\ntest.tk:2:"));
}
END_TEST

Suite *faults_suite(void) {
  Suite *suite = suite_create("faults");
  TCase *tests = add_api_case(suite, "faults", true);
  tcase_add_loop_test(tests, the_next_call_reports_it_once, 0, COUNT_OF(calls));
  tcase_add_test(tests, a_launch_that_reports_it_does_nothing);
  tcase_add_test(tests, its_own_stream_hears_of_it_even_after_another);
  tcase_add_test(tests, every_one_of_many_streams_can_report);
  tcase_add_loop_test(tests, it_outlives_what_caused_it, 0, OWNERS);
  tcase_add_loop_test(tests, it_is_printed_at_exit_unless_it_was_taken, 0, ENDINGS);
  return suite;
}
