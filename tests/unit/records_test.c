// Tuning records as another release may have left them.
#include "compiler/api/binding/memory.h"
#include "compiler/api/binding/specialise.h"
#include "compiler/api/records/record.h"
#include "runtime/base/text.h"
#include "runtime/cache.h"
#include "tests/unit/api_support.h"

#include <stdlib.h>

static const char source[] =
    "kernel turn(x: i32[M, N]) -> (y: i32[N, M]) { y[n, m] = x[m, n] }\n"
    "fn twice(v) = 2 * v\n"
    "kernel rows[T](x: T[M, N]) -> (s: f32[M]) { s[m] = sum[n](twice(x[m, n])) }\n"
    "kernel columns(x: f32[M, N]) -> (y: f32[N]) { y[n] = sum[m](x[m, n]) }\n"
    "kernel half(a: f16[M, N], b: f16[N, N]) -> (c: f16[M, N]) {\n"
    "  c[m, n] = sum[k](a[m, k] * b[k, n]) }\n"
    "kernel single(a: f32[M, N], b: f32[N, N]) -> (c: f32[M, N]) {\n"
    "  c[m, n] = sum[k](a[m, k] * b[k, n]) }\n";

#define SETTINGS(rows, columns) ARGS(tk_size_arg("M", rows), tk_size_arg("N", columns))

static Hash key_of_call(Arena *arena, const char *name, const tk_arg *args, int count) {
  const tk_kernel *kernel = kernel_of(source, name);
  BINDING(binding, kernel);
  OK(bind_arguments(&binding, args, count));
  OK(bind_layouts(&binding));
  Facts facts = facts_of(arena, &binding, *target_named("a100"));
  return record_key(arena, &binding, &facts);
}

static void expect_in_plan(const char *words) {
  char *plan;
  tk_emit_options options = {.struct_size = sizeof options, .kind = TK_EMIT_PLAN, .gpu = "a100"};
  OK(tk_emit(NULL, kernel_of(source, "turn"), SETTINGS(40, 1000), &options, &plan, NULL));
  ck_assert_msg(strstr(plan, words), "%s", plan);
  tk_free(plan);
}

static void store(const char *text) {
  Arena arena = {0};
  ck_assert(cache_write(CACHE_TUNING, key_of_call(&arena, "turn", SETTINGS(40, 1000)), text,
                        strlen(text)));
  arena_free(&arena);
}

START_TEST(the_key_never_changes) {
  Arena arena = {0};
  Hash key =
      key_of_call(&arena, "rows",
                  ARGS(tk_size_arg("M", 400), tk_size_arg("N", 1000), tk_type_arg("T", TK_F32)));
  ck_assert(key.high == 0x3a3080f40b9cd07a && key.low == 0x0f253165f4bbddd4);
  arena_free(&arena);
}
END_TEST

#define WINNER                                                                                     \
  "transpose, 16 points to a thread in vectors of 4; slots x threads x vector of 1 x 1 x 1 along " \
  "a row and 1 x 128 x 4 by 1 x 2 x 4"

START_TEST(a_winner_is_found_whatever_its_number_was) {
  store("tkc tuning record 2\ntk_turn_y\t1\t" WINNER "\ntk_turn_gone\t3\tmap\n");
  expect_in_plan("tuned: tk_turn_y takes `" WINNER "`\n");
  expect_in_plan("tuning lapsed: tk_turn_gone no longer offers `map`");
}
END_TEST

START_TEST(parameters_that_are_no_longer_offered_lapse) {
  store("tkc tuning record 2\ntk_turn_y\t4\ttranspose by hand\n");
  expect_in_plan("tuning lapsed: tk_turn_y no longer offers `transpose by hand`");
}
END_TEST

// The key is the one under which release db14f50 filed this call.
START_TEST(a_record_of_version_1_lapses_with_its_winners_code) {
  const int64_t stored[] = {1, 4, 0x1234, 0x5678};
  Hash key = {.high = 0x668402c934531761, .low = 0x2415b6bf59dcacf8};
  ck_assert(cache_write(CACHE_TUNING_1, key, stored, sizeof stored));
  expect_in_plan("tuning lapsed: the code that its record of version 1 names");
}
END_TEST

static void expect_distinct_variants(Arena *arena, const Binding *binding, Facts facts,
                                     const LaunchFacts *launch) {
  Plan plans[launch->variant_count];
  for (Knob knob = {launch->knob, 0}; knob.variant < launch->variant_count; knob.variant++) {
    Plan *plan = &plans[knob.variant];
    facts.knobs = (Knobs){&knob, 1, 1};
    OK(lower_binding(arena, binding, &facts, plan));
    const char *parameters = launch_with_knob(plan, knob.name)->parameters;
    for (const Plan *other = plans; other < plan; other++)
      if (!strcmp(parameters, launch_with_knob(other, knob.name)->parameters))
        ck_assert_msg(!strcmp(plan->kernels, other->kernels), "two are `%s`", parameters);
  }
}

START_TEST(parameters_tell_variants_apart) {
  static const char *const names[] = {"turn", "rows", "columns", "half", "single"};
  const tk_kernel *kernel = kernel_of(source, names[_i / 2]);
  Arena arena = {0};
  Plan usual;
  BINDING(binding, kernel);
  binding.ignores_strangers = true;
  OK(bind_arguments(
      &binding, ARGS(tk_size_arg("M", 4096), tk_size_arg("N", 2048), tk_type_arg("T", TK_F32))));
  OK(bind_layouts(&binding));
  Facts facts = facts_of(&arena, &binding, *target_named(_i % 2 ? "h100" : "a100"));
  OK(lower_binding(&arena, &binding, &facts, &usual));
  ck_assert_int_gt(usual.launches->is.variant_count, 1);
  for (int i = 0; i < usual.launch_count; i++)
    expect_distinct_variants(&arena, &binding, facts, &usual.launches[i].is);
  arena_free(&arena);
}
END_TEST

Suite *records_suite(void) {
  Suite *suite = suite_create("records");
  TCase *tests = add_api_case(suite, "records", true);
  tcase_add_test(tests, the_key_never_changes);
  tcase_add_test(tests, a_winner_is_found_whatever_its_number_was);
  tcase_add_test(tests, parameters_that_are_no_longer_offered_lapse);
  tcase_add_test(tests, a_record_of_version_1_lapses_with_its_winners_code);
  tcase_add_loop_test(tests, parameters_tell_variants_apart, 0, 10);
  return suite;
}
