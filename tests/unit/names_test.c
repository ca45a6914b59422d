#include "compiler/cuda/names.h"
#include "runtime/base/text.h"

#include <check.h>
#include <string.h>

static Arena arena;
static Names *names;

static void set_up(void) { names = names_create(&arena); }
static void tear_down(void) { arena_free(&arena); }

static const char *const safe[] = {"x", "y",   "m",    "n",    "i",    "j",   "k",     "M",
                                   "N", "T",   "w",    "b",    "v",    "s",   "sum",   "lane",
                                   "_", "_x",  "warp", "mean", "time", "tkc", "index", "sinff",
                                   "A", "zzz", "si",   "in",   "out",  "eps", "gamma", "max_"};

START_TEST(a_safe_name_stays) { ck_assert_str_eq(names_take(names, safe[_i]), safe[_i]); }

static const char *const manglings[][2] = {
    {"max", "max_"},         {"sincosf", "sincosf_"},     {"h2exp", "h2exp_"},
    {"int", "int_"},         {"threadIdx", "threadIdx_"}, {"warpSize", "warpSize_"},
    {"float4", "float4_"},   {"NULL", "NULL_"},           {"linux", "linux_"},
    {"__expf", "v__expf"},   {"_Bool", "v_Bool"},         {"tk", "v_tk"},
    {"tk_a_k0", "v_tk_a_k0"}};

START_TEST(a_reserved_name_is_mangled) {
  ck_assert_str_eq(names_take(names, manglings[_i][0]), manglings[_i][1]);
}

START_TEST(every_listed_name_is_found) {
  char listed[] =
#include "compiler/cuda/reserved.inc"
      ;
  int count = 0;
  for (char *name = strtok(listed, " "); name; name = strtok(NULL, " "), count++) {
    ck_assert_msg(name_is_reserved(name), "%s", name);
    ck_assert_msg(!name_is_reserved(arena_printf(&arena, "%sQq", name)), "%s", name);
  }
  ck_assert_int_gt(count, 1500);
}

START_TEST(a_mangling_avoids_reserved_names) {
  ck_assert_str_eq(names_take(names, "M_PI"), "M_PI_");
  ck_assert_str_eq(names_take(names, "M_PI"), "M_PI_3");
  ck_assert_str_eq(names_take(names, "M_PI"), "M_PI_5");
  ck_assert_str_eq(names_take(names, "_"), "_");
  ck_assert_str_eq(names_take(names, "_"), "v_2");
}

START_TEST(expected_names_are_kept_for_their_owners) {
  const char *const expected[] = {"max", "max_", "max_2", "lane"};
  for (int i = 0; i < COUNT_OF(expected); i++) names_expect(names, expected[i]);
  ck_assert_str_eq(names_take(names, "max"), "max_3");
  ck_assert_str_eq(names_invent(names, "lane"), "lane2");
  for (int i = 1; i < COUNT_OF(expected); i++)
    ck_assert_str_eq(names_take(names, expected[i]), expected[i]);
}

START_TEST(a_released_name_is_used_again) {
  ck_assert_str_eq(names_invent(names, "t1"), "t1");
  ck_assert_str_eq(names_invent(names, "t1"), "t1_2");
  ck_assert_str_eq(names_invent(names, "t1"), "t1_3");
  names_release(names, "t1_2");
  ck_assert_str_eq(names_invent(names, "t1"), "t1_2");
  ck_assert_str_eq(names_invent(names, "t1"), "t1_4");
  names_release(names, "t1");
  ck_assert_str_eq(names_invent(names, "t1"), "t1");
}

START_TEST(many_names_take_linear_memory) {
  for (int i = 1; i < 50000; i++) names_invent(names, "v");
  ck_assert_str_eq(names_invent(names, "v"), "v50000");
  ck_assert_uint_lt(arena.total, 16 << 20);
}

START_TEST(kernel_symbols_differ) {
  Names *launches = names_create(&arena);
  ck_assert_str_eq(launch_symbol(launches, "a", "b_c"), "tk_a_bC");
  ck_assert_str_eq(launch_symbol(launches, "a_b", "c"), "tk_a_b_c");
  ck_assert_str_eq(launch_symbol(launches, "a", "bC2"), "tk_a_bC2");
  ck_assert_str_eq(launch_symbol(launches, "a", "b_c"), "tk_a_bC3");
  ck_assert_str_eq(launch_symbol(launches, "a_y_param", "_0"), "tk_a_y_param_t");
}

Suite *names_suite(void) {
  Suite *suite = suite_create("names");
  TCase *tests = tcase_create("names");
  tcase_add_checked_fixture(tests, set_up, tear_down);
  tcase_add_loop_test(tests, a_safe_name_stays, 0, COUNT_OF(safe));
  tcase_add_loop_test(tests, a_reserved_name_is_mangled, 0, COUNT_OF(manglings));
  tcase_add_test(tests, every_listed_name_is_found);
  tcase_add_test(tests, a_mangling_avoids_reserved_names);
  tcase_add_test(tests, expected_names_are_kept_for_their_owners);
  tcase_add_test(tests, a_released_name_is_used_again);
  tcase_add_test(tests, many_names_take_linear_memory);
  tcase_add_test(tests, kernel_symbols_differ);
  suite_add_tcase(suite, tests);
  return suite;
}
