// --verify must fail a wrong result, which no working compiler can be made to give.
#include "compiler/cli/report.h"
#include "compiler/cli/verify.h"

#include <check.h>
#include <math.h>
#include <stdio.h>

// The right value of every element is 1.25, or 1 in an integer type.
typedef struct {
  tk_type type;
  int64_t count, at;
  double value;
} Flaw;

static const Flaw ROUNDINGS[] = {{TK_F64, 300, 77, 1.25 + 1e-14},
                                 {TK_F32, 300, 77, 1.25001},
                                 {TK_F16, 300, 77, 1.25 + 0x1p-10},
                                 {TK_BF16, 300, 77, 1.25 + 0x1p-7}};

static const Flaw MISTAKES[] = {{TK_F64, 300, 77, 1.25 + 1e-9}, {TK_F32, 300, 77, 1.2505},
                                {TK_F16, 300, 77, 1.255},       {TK_BF16, 300, 77, 1.28125},
                                {TK_F32, 300, 77, NAN},         {TK_F32, 300, 77, INFINITY},
                                {TK_I64, 300, 77, 2},           {TK_F32, 1, 0, 0},
                                {TK_F32, 3000000, 0, 0},        {TK_F32, 3000000, 2999999, 0}};

static void verify_with(Flaw flaw) {
  static tk_program *program; // stays reachable when a mistake ends the process
  const char *source = "kernel k[T]() -> (y: T[N]) { y[i] = T(1.25) }";
  require(tk_program_create(source, "k.tk", NULL, &program));
  tk_arg settings[] = {tk_type_arg("T", flaw.type), tk_size_arg("N", flaw.count)};
  Options options = {.settings = settings, .setting_count = 2};
  CliCall call = prepare_call(tk_program_kernel_at(program, 0), &options, false);
  require(tk_evaluate(call.kernel, call.args, call.arg_count));

  int64_t whole = is_real(flaw.type) ? 0 : (int64_t)flaw.value;
  char *element = array_element(&call.arrays[0], (size_t)flaw.at);
  require(is_real(flaw.type) ? tk_convert(element, flaw.type, &flaw.value, TK_F64, 1)
                             : tk_convert(element, flaw.type, &whole, TK_I64, 1));
  ck_assert(freopen("/dev/null", "w", stdout) && freopen("/dev/null", "w", stderr));
  verify_result(&call, 0, &call.arrays[0], &options);
}

START_TEST(passes_a_difference_of_rounding) { verify_with(ROUNDINGS[_i]); }
END_TEST

START_TEST(fails_one_wrong_element) { verify_with(MISTAKES[_i]); }
END_TEST

// The evaluator's result for one kernel stands in for a device's result for another.
typedef struct {
  const char *meant, *computed;
  double tolerance;
} Variant;

#define WEIGHTED(weight) "sum[j](" weight " * v[j]) / sum[j](p[i, j])"
#define ATTENTION WEIGHTED("bf16(p[i, j])")
#define RESCALED WEIGHTED("bf16(p[i, j] * 0.7) / 0.7")

static const Variant RIGHT_VARIANTS[] = {
    {ATTENTION, RESCALED, 0}, {WEIGHTED("f16(p[i, j])"), WEIGHTED("f16(p[i, j] * 0.7) / 0.7"), 0}};

static const Variant WRONG_VARIANTS[] = {{ATTENTION, RESCALED, 1e-4},
                                         {ATTENTION, WEIGHTED("bf16(p[i, j]) * (j < N - 1)"), 0},
                                         {ATTENTION, RESCALED " * 1.03", 0},
                                         {ATTENTION, RESCALED " + (i == 77 ? 0.01 : 0)", 0},
                                         {WEIGHTED("f16(p[i, j])"), ATTENTION, 0},
                                         {WEIGHTED("p[i, j]"), ATTENTION, 0},
                                         {"2 * bf16(s[i, 0])", "2 * s[i, 0]", 0}};

static CliCall call_for(const char *value, const Options *options, tk_program **program) {
  const char *source = format("kernel k(s: f32[M, N], v: f32[N]) -> (y: f32[M]) {\n"
                              "let p[i, j] = exp(s[i, j])\n y[i] = %s }",
                              value);
  require(tk_program_create(source, "k.tk", NULL, program));
  return prepare_call(tk_program_kernel_at(*program, 0), options, true);
}

static void verify_variant(Variant variant) {
  static tk_program *programs[2];
  tk_arg sizes[] = {tk_size_arg("M", 200), tk_size_arg("N", 64)};
  Options options = {.settings = sizes, .setting_count = 2, .tolerance = variant.tolerance};
  CliCall meant = call_for(variant.meant, &options, &programs[0]);
  CliCall computed = call_for(variant.computed, &options, &programs[1]);
  require(tk_evaluate(computed.kernel, computed.args, computed.arg_count));
  ck_assert(freopen("/dev/null", "w", stdout) && freopen("/dev/null", "w", stderr));
  verify_result(&meant, 2, &computed.arrays[2], &options);
}

START_TEST(passes_a_rounding_at_another_scale) { verify_variant(RIGHT_VARIANTS[_i]); }
END_TEST

START_TEST(fails_what_no_rounding_explains) { verify_variant(WRONG_VARIANTS[_i]); }
END_TEST

Suite *cli_verify_suite(void) {
  Suite *suite = suite_create("cli_verify");
  TCase *cases = tcase_create("cli_verify");
  tcase_add_loop_test(cases, passes_a_difference_of_rounding, 0, sizeof ROUNDINGS / sizeof(Flaw));
  tcase_add_loop_exit_test(cases, fails_one_wrong_element, EXIT_FAULT, 0,
                           sizeof MISTAKES / sizeof(Flaw));
  tcase_add_loop_test(cases, passes_a_rounding_at_another_scale, 0,
                      sizeof RIGHT_VARIANTS / sizeof(Variant));
  tcase_add_loop_exit_test(cases, fails_what_no_rounding_explains, EXIT_FAULT, 0,
                           sizeof WRONG_VARIANTS / sizeof(Variant));
  suite_add_tcase(suite, cases);
  return suite;
}
