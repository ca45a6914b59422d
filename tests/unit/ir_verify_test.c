#include "compiler/check/check.h"
#include "compiler/ir/verify.h"
#include "grammar/parse.h"

#include <check.h>
#include <string.h>

static const char text[] = "kernel k(x: f32[N], at: i64[M]) -> (y: f16[N]) {\n"
                           "  y[i] = x[i]\n"
                           "  y[at[j]] += 1 for j\n"
                           "}\n";

static Arena arena;
static Ir ir;
static Kernel *kernel;
static Tensor *definition, *update;

static tk_status check(Arena *unused, void *source) {
  (void)unused;
  Diagnostics diagnostics = {.arena = &arena, .source = source};
  kernel = (Kernel *)check_kernel(&ir, parse_file(&diagnostics), 0, NULL, &diagnostics);
  return diagnostics_status(&diagnostics);
}

static void set_up(void) {
  static Source source = {"k.tk", text, sizeof text - 1};
  ir = (Ir){.arena = &arena};
  ck_assert_int_eq(arena_run(&arena, check, &source), TK_OK);
  definition = (Tensor *)kernel->tensors.items[2];
  update = (Tensor *)kernel->tensors.items[3];
  ck_assert_int_eq(verify_kernel(&arena, kernel), TK_OK);
}

static void tear_down(void) { arena_free(&arena); }

static void expect_broken(const char *rule) {
  ck_assert_int_eq(verify_kernel(&arena, kernel), TK_ERROR_INTERNAL);
  ck_assert_msg(strstr(failure_message(), "'y' of kernel 'k'") && strstr(failure_message(), rule),
                "%s", failure_message());
}

START_TEST(a_value_of_the_wrong_type) {
  definition->value = ir_integer(&ir, 1);
  expect_broken("a stored value is cast");
}

START_TEST(a_read_of_itself) {
  definition->value = ir_read(&ir, definition, definition->indices.items);
  expect_broken("a read is of an earlier tensor");
}

START_TEST(an_index_of_another_statement) {
  update->subscripts = definition->indices.items;
  expect_broken("each index is the one that is bound");
}

START_TEST(operands_of_two_types) {
  update->value = ir_node(&ir, OP_ADD, update->value->type, (Payload){0}, 2,
                          (const Expr *[]){ir_integer(&ir, 1), update->value});
  expect_broken("operands have one type");
}

START_TEST(an_output_that_is_never_written) {
  kernel->parameters.items[2].result = NULL;
  expect_broken("ends as one of its own tensors");
}

Suite *ir_verify_suite(void) {
  Suite *suite = suite_create("ir_verify");
  TCase *tests = tcase_create("ir_verify");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_test(tests, a_value_of_the_wrong_type);
  tcase_add_test(tests, a_read_of_itself);
  tcase_add_test(tests, an_index_of_another_statement);
  tcase_add_test(tests, operands_of_two_types);
  tcase_add_test(tests, an_output_that_is_never_written);
  suite_add_tcase(suite, tests);
  return suite;
}
