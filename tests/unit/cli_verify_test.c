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
  Call call = prepare_call(tk_program_kernel_at(program, 0), &options, false);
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

Suite *cli_verify_suite(void) {
  Suite *suite = suite_create("cli_verify");
  TCase *cases = tcase_create("cli_verify");
  tcase_add_loop_test(cases, passes_a_difference_of_rounding, 0, sizeof ROUNDINGS / sizeof(Flaw));
  tcase_add_loop_exit_test(cases, fails_one_wrong_element, EXIT_FAULT, 0,
                           sizeof MISTAKES / sizeof(Flaw));
  suite_add_tcase(suite, cases);
  return suite;
}
