// Dither must reach the loops whose products a device may round, a little, and no others.
#include "tests/unit/api_support.h"

#include <stdio.h>

static const struct {
  const char *added, *result;
  bool moves;
} loops[] = {
    {"x[t, i] * x[t, j]", "bf16(sum[i](x[t, i] * s[i, j]))", true},
    {"x[t, i] * x[t, j]", "sum[i](x[t, i] * s[i, j])", false},
    {"x[t, i] + x[t, j]", "bf16(sum[i](x[t, i] * s[i, j]))", false},
    {"x[t, i] * x[t, j]", "bf16(max[i](x[t, i] * s[i, j]))", false},
};

START_TEST(a_loop_moves_only_if_it_may_become_bf16_products) {
  char source[512];
  snprintf(source, sizeof source,
           "kernel k(x: bf16[T, N]) -> (s: f32[N, N], o: f32[T, N]) {\n"
           "  s[i, j] = 0\n"
           "  for t { s[i, j] = 0.5 * s[i, j] + %s  o[t, j] = %s }\n"
           "}",
           loops[_i].added, loops[_i].result);
  tk_kernel *kernel = kernel_of(source, "k");
  uint16_t x[6];
  OK(tk_convert(x, TK_BF16, (float[]){1, 2, 3, 5, 7, 11}, TK_F32, 6));
  tk_arg args[] = {TENSOR(CPU, TK_BF16, x, 3, 2), tk_dither_arg(1)};
  float exact, dithered;
  OK(tk_evaluate_elements(kernel, args, 1, 1, NUMBERS((1)), 1, &exact));
  OK(tk_evaluate_elements(kernel, args, 2, 1, NUMBERS((1)), 1, &dithered));
  ck_assert_int_eq(dithered != exact, loops[_i].moves);
  ck_assert_float_eq_tol(dithered, exact, exact / 128);
}
END_TEST

Suite *dither_suite(void) {
  Suite *suite = suite_create("dither");
  tcase_add_loop_test(add_api_case(suite, "loops", false),
                      a_loop_moves_only_if_it_may_become_bf16_products, 0, COUNT_OF(loops));
  return suite;
}
