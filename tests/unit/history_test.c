// Sizes and strides that change from call to call: which plans they make, and which they keep.
#include "compiler/api/plans/table.h"
#include "tests/unit/api_support.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROOM = 4096 };

// The fake device's memory is the host's.
static _Alignas(16) float x[ROOM], y[ROOM];

static const char twice[] = "kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }";

#define VECTORS(length) TENSOR(GPU(0), TK_F32, x, length), TENSOR(GPU(0), TK_F32, y, length)

static void expect_doubled(int length, int stride) {
  for (int i = 0; i < length; i++) ck_assert_float_eq(y[i], 2.0F * (float)(i * stride));
  ck_assert_float_eq(y[length], -1);
}

static void reset(void) {
  for (int i = 0; i < ROOM; i++) x[i] = (float)i, y[i] = -1;
}

// Gives the facts of the plan that it ran.
static const Facts *launch(tk_kernel *kernel, int length, int stride, tk_arg setting) {
  reset();
  tk_arg input = STRIDED(GPU(0), TK_F32, x, (length), NUMBERS((stride)));
  tk_arg args[] = {input, TENSOR(GPU(0), TK_F32, y, length), setting};
  OK(tk_launch(kernel, args, setting.name ? 3 : 2, NULL));
  expect_doubled(length, stride);
  BINDING(binding, kernel);
  OK(sort_arguments(&binding, args, setting.name ? 3 : 2));
  int device;
  OK(bind_for_gpu(&binding, EVERY_ROLE, &device));
  ContextScope scope;
  tk_plan *plan;
  OK(scope_enter(device, &scope));
  OK(scope_leave(&scope, plans_find(&kernel->plans, &binding, scope.context, &plan)));
  plans_release(&kernel->plans, plan);
  return &plan->facts;
}

static Quantity size_at(tk_kernel *kernel, int length) {
  return launch(kernel, length, 1, tk_no_arg())->sizes[0];
}

START_TEST(a_size_is_fixed_at_first_and_a_shape_keeps_its_variant) {
  tk_kernel *kernel = kernel_of(twice, "k");
  ck_assert(size_at(kernel, 24).known && size_at(kernel, 40).known);
  ck_assert_int_eq(size_at(kernel, 56).value, 8);
  ck_assert_int_eq(size_at(kernel, 57).value, 0);
  ck_assert(size_at(kernel, 24).known);
  ck_assert_int_eq(size_at(kernel, 56).value, 8);
  for (int length = 0; length < 3000; length += 7) size_at(kernel, length);
  ck_assert_int_le(kernel->plans.clock, 16);
}
END_TEST

START_TEST(round_sizes_stay_fixed_for_longer_and_static_ones_for_good) {
  tk_kernel *kernel = kernel_of(twice, "k");
  for (int length = 128; length <= 3 * 128; length += 128) ck_assert(size_at(kernel, length).known);
  ck_assert(!size_at(kernel, 5).known);
  ck_assert(launch(kernel, 6, 1, tk_static_arg("N"))->sizes[0].known);
  REFUSED(tk_launch(kernel, ARGS(VECTORS(4), tk_static_arg("N"), tk_dynamic_arg("N")), NULL),
          "both static and dynamic");
}
END_TEST

START_TEST(a_stride_that_changes_becomes_dynamic) {
  tk_kernel *kernel = kernel_of(twice, "k");
  for (int stride = 4; stride < 200; stride += 4)
    ck_assert(launch(kernel, 4, stride, tk_no_arg())->tensors[0].strides[0].known == (stride < 12));
  ck_assert_int_eq(kernel->plans.clock, 3);
}
END_TEST

START_TEST(a_prepared_or_tuned_shape_is_fixed) {
  tk_kernel *kernel = kernel_of(twice, "k"), *later = kernel_of(twice, "k");
  tk_plan *plan;
  for (int length = 3; length < 6; length++) size_at(kernel, length), size_at(later, length);
  OK(tk_prepare(kernel, ARGS(VECTORS(5)), &plan));
  ck_assert(size_at(kernel, 5).known);
  OK(tk_tune(kernel, ARGS(VECTORS(9)), NULL,
             &(tk_tune_options){sizeof(tk_tune_options), .seconds = 1e-9}, NULL));
  ck_assert(size_at(kernel, 9).known && size_at(later, 9).known && !size_at(later, 10).known);
}
END_TEST

START_TEST(a_prepared_plan_serves_all_within_its_bounds) {
  tk_kernel *kernel = kernel_of(twice, "k");
  tk_plan *plan;
  OK(tk_prepare(kernel, ARGS(VECTORS(20), tk_bounds_arg("N", 1, 100)), &plan));
  uint64_t plans = kernel->plans.clock;
  for (int length = 1; length <= 100; length++) {
    reset();
    OK(tk_plan_launch(plan, ARGS(VECTORS(length)), NULL));
    expect_doubled(length, 1);
    launch(kernel, length, 1, tk_bounds_arg("N", 1, 100));
  }
  ck_assert_int_eq(kernel->plans.clock, plans);
  REFUSED(tk_plan_launch(plan, ARGS(VECTORS(101)), NULL), "is 101, outside its bounds 1..100");
  REFUSED(tk_plan_launch(plan, ARGS(VECTORS(0)), NULL), "outside its bounds");
  REFUSED(tk_launch(kernel, ARGS(VECTORS(101), tk_bounds_arg("N", 1, 100)), NULL), "outside");
}
END_TEST

START_TEST(the_log_names_the_cause_of_each_compilation) {
  char log[256] = "";
  int ends[2];
  ck_assert(!pipe(ends) && dup2(ends[1], STDERR_FILENO) >= 0 && !setenv("TKC_LOG", "compile", 1));
  OK(tk_cache_clear());
  tk_kernel *kernel = kernel_of(twice, "k");
  size_at(kernel, 24), size_at(kernel, 40), size_at(kernel, 24);
  ck_assert_int_gt(read(ends[0], log, sizeof log - 1), 0);
  ck_assert_msg(!fnmatch("tkc: compiled k in * s: its first call\n"
                         "tkc: compiled k in * s: N is 40, and was 24\n",
                         log, 0),
                "%s", log);
}
END_TEST

Suite *history_suite(void) {
  Suite *suite = suite_create("history");
  TCase *tests = add_api_case(suite, "history", true);
  tcase_add_test(tests, a_size_is_fixed_at_first_and_a_shape_keeps_its_variant);
  tcase_add_test(tests, round_sizes_stay_fixed_for_longer_and_static_ones_for_good);
  tcase_add_test(tests, a_stride_that_changes_becomes_dynamic);
  tcase_add_test(tests, a_prepared_or_tuned_shape_is_fixed);
  tcase_add_test(tests, a_prepared_plan_serves_all_within_its_bounds);
  tcase_add_test(tests, the_log_names_the_cause_of_each_compilation);
  return suite;
}
