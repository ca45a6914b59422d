#include "runtime/base/text.h"

#include <check.h>
#include <stdint.h>

static tk_status allocate_too_much(Arena *arena, void *reached) {
  arena_alloc(arena, SIZE_MAX);
  *(int *)reached = 1;
  return TK_OK;
}

START_TEST(failed_allocation_is_a_status) {
  Arena arena = {0};
  int reached = 0;
  ck_assert_int_eq(arena_run(&arena, allocate_too_much, &reached), TK_ERROR_OUT_OF_MEMORY);
  ck_assert_int_eq(reached, 0);
  ck_assert_str_eq(failure_message(), "out of host memory");
  arena_free(&arena);
}

START_TEST(lists_keep_their_items_as_they_grow) {
  Arena arena = {0};
  LIST(int) list = {0};
  for (int i = 0; i < 10000; i++) PUSH(&arena, list, 3 * i);
  int expected = 0;
  FOR_EACH (item, list) ck_assert_int_eq(*item, 3 * expected++);
  ck_assert_int_eq(expected, 10000);
  arena_free(&arena);
}

START_TEST(reals_print_in_their_shortest_form) {
  Arena arena = {0};
  Text text = {.arena = &arena};
  const double values[] = {1, 0.1F, 1e-5F, 16777216};
  for (int i = 0; i < COUNT_OF(values); i++) {
    text_add_real(&text, values[i], 1);
    text_add(&text, " ");
  }
  text_add_real(&text, 0.1F, 0);
  ck_assert_str_eq(text_string(&text), "1.0 0.1 1e-05 16777216.0 0.10000000149011612");
  arena_free(&arena);
}

Suite *base_suite(void) {
  Suite *suite = suite_create("base");
  TCase *tests = tcase_create("base");
  tcase_add_test(tests, failed_allocation_is_a_status);
  tcase_add_test(tests, lists_keep_their_items_as_they_grow);
  tcase_add_test(tests, reals_print_in_their_shortest_form);
  suite_add_tcase(suite, tests);
  return suite;
}
