// Values that only the C API can show: those of run-time lengths, and those beside a bounds error.
#include "tests/unit/api_support.h"

#include <math.h>
#include <stdlib.h>

static const char source[] =
    "kernel rows(x: f32[M, N]) -> (y: f32[M]) { y[m] = sum[n](x[m, n]) }\n"
    "kernel columns(x: f32[N, M]) -> (y: f32[M]) { y[m] = sum[n](x[n, m]) }\n"
    "kernel running(x: f32[N, M]) -> (y: f32[N, M]) { y[n, m] = sum[k <= n](x[k, m]) }\n"
    "kernel gram(x: f32[N, M]) -> (y: f32[M, M]) { y[i, j] = sum[n](x[n, i] * x[n, j]) }\n"
    "kernel grams(x: f32[B, N, M]) -> (y: f32[B, M, M]) {\n"
    "  y[b, i, j] = sum[n](x[b, n, i] * x[b, n, j])\n"
    "}\n"
    "kernel half_grams(x: bf16[B, N, M]) -> (y: f32[B, M, 16]) {\n"
    "  y[b, i, j] = sum[n](x[b, n, i] * x[b, n, j])\n"
    "}\n"
    "kernel pick(x: f32[N], at: i32[M]) -> (y: f32[M], total: f32[M], padded: f32[M]) {\n"
    "  y[m] = x[at[m]]\n"
    "  total[m] = sum[at[m] <= p < at[m] + 2](x[p])\n"
    "  padded[m] = pad(x[at[m]], 0)\n"
    "}\n"
    "kernel project(x: bf16[64, 4096], at: i32[M]) -> (y: f32[M, 64]) {\n"
    "  y[m, n] = sum[k](x[at[m], k] * x[n, k])\n"
    "}\n"
    "kernel attend(x: bf16[64, 4096], at: i32[M]) -> (y: f32[M, 64]) {\n"
    "  let p[m < M, j < 64] = exp(sum[d < 64](x[m, d] * x[at[m], 64 * j + d]))\n"
    "  y[m, d] = sum[j](bf16(p[m, j]) * x[j, d])\n"
    "}\n"
    "kernel paged(x: bf16[64, 4096], at: i32[M]) -> (y: f32[M, 64]) {\n"
    "  let p[m < M, j < 64] = exp(sum[d < 64](x[m, d] * x[j < 9 ? at[m] : 0, 64 * j + d]))\n"
    "  y[m, d] = sum[j](bf16(p[m, j]) * x[j, d])\n"
    "}\n";

enum { ELEMENTS = 1 << 20 };

static float *upload_tenths(void) {
  float *tenths = malloc(ELEMENTS * sizeof *tenths);
  for (int i = 0; i < ELEMENTS; i++) tenths[i] = 0.1F;
  float *uploaded = upload(0, tenths, ELEMENTS * sizeof *tenths);
  free(tenths);
  return uploaded;
}

static void expect_near(const float *memory, double expected, double tolerance) {
  float found;
  OK(tk_copy_to_host(0, &found, memory, sizeof found, NULL));
  ck_assert_double_eq_tol(found, expected, tolerance * expected);
}

START_TEST(sums_of_run_time_length_do_not_drift) {
  float *x = upload_tenths(), *y = upload(0, NULL, ELEMENTS * sizeof *y);
  tk_arg any_length = tk_dynamic_arg("N"), any_count = tk_dynamic_arg("M");
  tk_arg row = TENSOR(GPU(0), TK_F32, x, 1, ELEMENTS), one = TENSOR(GPU(0), TK_F32, y, 1);
  tk_arg column = TENSOR(GPU(0), TK_F32, x, ELEMENTS, 1);
  OK(tk_launch(kernel_of(source, "rows"), ARGS(row, one, any_length, any_count), NULL));
  expect_near(y, 0.1 * ELEMENTS, 5e-6);
  OK(tk_launch(kernel_of(source, "columns"), ARGS(column, one, any_length, any_count), NULL));
  expect_near(y, 0.1 * ELEMENTS, 5e-6);
  OK(tk_launch(kernel_of(source, "running"),
               ARGS(column, TENSOR(GPU(0), TK_F32, y, ELEMENTS, 1), any_length, any_count), NULL));
  expect_near(y + ELEMENTS - 1, 0.1 * ELEMENTS, 5e-6);
}
END_TEST

START_TEST(a_product_of_run_time_depth_does_not_drift) {
  enum { SIDE = 16, DEPTH = ELEMENTS / SIDE };
  float *x = upload_tenths(), *y = upload(0, NULL, sizeof(float[SIDE][SIDE]));
  OK(tk_launch(kernel_of(source, "gram"),
               ARGS(TENSOR(GPU(0), TK_F32, x, DEPTH, SIDE), TENSOR(GPU(0), TK_F32, y, SIDE, SIDE),
                    tk_dynamic_arg("N")),
               NULL));
  expect_near(y, 0.01 * DEPTH, 2e-5);
}
END_TEST

// With the batch left to run time too, there seem to be enough results to keep the sum whole.
START_TEST(a_product_of_run_time_size_does_not_drift) {
  enum { SIDE = 16, DEPTH = 16384 };
  float *x = upload_tenths(), *y = upload(0, NULL, sizeof(float[SIDE][SIDE]));
  OK(tk_launch(kernel_of(source, "grams"),
               ARGS(TENSOR(GPU(0), TK_F32, x, 1, DEPTH, SIDE),
                    TENSOR(GPU(0), TK_F32, y, 1, SIDE, SIDE), tk_dynamic_arg("B"),
                    tk_dynamic_arg("N")),
               NULL));
  expect_near(y, 0.01 * DEPTH, 2e-5);
}
END_TEST

// One running sum would lose every term after the first, which is 2^24. Only its subtotal may.
START_TEST(a_vast_product_on_the_tensor_cores_does_not_drift) {
  enum { DEPTH = 33000, BF16_4096 = 0x4580, BF16_EIGHTH = 0x3e00 };
  const size_t side = _i ? 40 : 16, count = DEPTH * side; // for wgmma on sm_90, and for mma.sync
  uint16_t *halves = malloc(count * sizeof *halves);
  for (size_t i = 0; i < count; i++) halves[i] = i < side ? BF16_4096 : BF16_EIGHTH;
  void *x = upload(0, halves, count * sizeof *halves);
  float *y = upload(0, NULL, sizeof(float[40][16]));
  free(halves);
  OK(tk_launch(kernel_of(source, "half_grams"),
               ARGS(TENSOR(GPU(0), TK_BF16, x, 1, DEPTH, side),
                    TENSOR(GPU(0), TK_F32, y, 1, side, 16), tk_dynamic_arg("B"),
                    tk_dynamic_arg("N")),
               NULL));
  expect_near(y, 0x1p24 + DEPTH / 64.0, 2e-5);
}
END_TEST

START_TEST(a_bad_gather_gives_nan) {
  float *x = upload(0, (float[]){1, 2, 4}, 12), *y = upload(0, NULL, 36), found[3][3];
  int32_t *at = upload(0, (int32_t[]){1, -100, 2}, 12);
  OK(tk_launch(kernel_of(source, "pick"),
               ARGS(TENSOR(GPU(0), TK_F32, x, 3), TENSOR(GPU(0), TK_I32, at, 3),
                    TENSOR(GPU(0), TK_F32, y, 3), TENSOR(GPU(0), TK_F32, y + 3, 3),
                    TENSOR(GPU(0), TK_F32, y + 6, 3)),
               NULL));
  FAILS(tk_wait(0, NULL), TK_ERROR_BOUNDS, "'x'");
  OK(tk_copy_to_host(0, found, y, sizeof found, NULL));
  ck_assert(found[0][0] == 2 && isnan(found[0][1]) && found[0][2] == 4);
  ck_assert(found[1][0] == 6 && isnan(found[1][1]) && isnan(found[1][2]));
  ck_assert(found[2][0] == 2 && found[2][1] == 0 && found[2][2] == 4);
}
END_TEST

START_TEST(a_bad_gather_gives_nan_on_the_tensor_cores) {
  static const char *const kernels[] = {"project", "attend", "paged"};
  enum { ROWS = 32 };
  float *y = upload(0, NULL, sizeof(float[ROWS][64])), found[ROWS][64];
  int32_t *at = upload(0, (int32_t[ROWS]){1, 64}, sizeof(int32_t[ROWS]));
  OK(tk_launch(kernel_of(source, kernels[_i]),
               ARGS(TENSOR(GPU(0), TK_BF16, upload(0, NULL, 1 << 19), 64, 4096),
                    TENSOR(GPU(0), TK_I32, at, ROWS), TENSOR(GPU(0), TK_F32, y, ROWS, 64)),
               NULL));
  FAILS(tk_wait(0, NULL), TK_ERROR_BOUNDS, "'x'");
  OK(tk_copy_to_host(0, found, y, sizeof found, NULL));
  ck_assert(found[0][63] == 0 && isnan(found[1][0]) && isnan(found[1][63]) && found[2][0] == 0);
}
END_TEST

Suite *numbers_suite(void) {
  Suite *suite = suite_create("numbers");
  TCase *tests = add_api_case(suite, "numbers", true);
  tcase_add_test(tests, sums_of_run_time_length_do_not_drift);
  tcase_add_test(tests, a_product_of_run_time_depth_does_not_drift);
  tcase_add_test(tests, a_product_of_run_time_size_does_not_drift);
  tcase_add_loop_test(tests, a_vast_product_on_the_tensor_cores_does_not_drift, 0, 2);
  tcase_add_test(tests, a_bad_gather_gives_nan);
  tcase_add_loop_test(tests, a_bad_gather_gives_nan_on_the_tensor_cores, 0, 3);
  return suite;
}
