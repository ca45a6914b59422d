// The overlap checks, against counting bytes one by one.
#include "compiler/api/binding/overlap.h"

#include <check.h>
#include <stdlib.h>

enum { BYTES = 4096, ROUNDS = 40000 };

typedef struct {
  int64_t shape[3], strides[3];
  Operand operand;
  MemoryView view;
  unsigned char uses[BYTES];
} Sample;

static int pick(unsigned *seed, int low, int high) { return low + rand_r(seed) % (high - low + 1); }

static void make_sample(Sample *sample, unsigned *seed) {
  *sample = (Sample){.operand = {.shape = sample->shape, .strides = sample->strides, .rank = 3}};
  int bytes = 1 << pick(seed, 0, 2), origin = BYTES / 2 + pick(seed, -40, 40);
  for (int d = 0; d < 3; d++) {
    sample->shape[d] = pick(seed, 1, 4);
    sample->strides[d] = pick(seed, -20, 20);
  }
  for (int i = 0; i < sample->shape[0]; i++)
    for (int j = 0; j < sample->shape[1]; j++)
      for (int k = 0; k < sample->shape[2]; k++) {
        int64_t element = i * sample->strides[0] + j * sample->strides[1] + k * sample->strides[2];
        for (int byte = 0; byte < bytes; byte++) sample->uses[origin + element * bytes + byte]++;
      }
  sample->view = (MemoryView){&sample->operand, bytes, 0, BYTES};
  while (!sample->uses[sample->view.start]) sample->view.start++;
  while (!sample->uses[sample->view.end - 1]) sample->view.end--;
}

START_TEST(random_views_agree_with_counting) {
  static Sample a, b;
  unsigned seed = 1;
  int shared_count = 0, repeated_count = 0;
  for (int round = 0; round < ROUNDS; round++) {
    make_sample(&a, &seed);
    make_sample(&b, &seed);
    bool shared = false, repeated = false;
    for (uintptr_t at = a.view.start; at < a.view.end; at++) {
      shared |= a.uses[at] && b.uses[at];
      repeated |= a.uses[at] > 1;
    }
    if (views_overlap(&a.view, &b.view) != (shared ? OVERLAP_FOUND : OVERLAP_NONE) ||
        view_overlaps_itself(&a.view) != (repeated ? OVERLAP_FOUND : OVERLAP_NONE))
      ck_abort_msg("round %d is judged wrongly", round);
    shared_count += shared;
    repeated_count += repeated;
  }
  ck_assert(shared_count > ROUNDS / 10 && shared_count < ROUNDS * 9 / 10);
  ck_assert(repeated_count > ROUNDS / 10 && repeated_count < ROUNDS * 9 / 10);
}
END_TEST

START_TEST(huge_slices_are_decided) {
  int64_t rows = INT64_C(1) << 40, span = (rows - 1) * 400 + 200;
  Operand half = {.shape = (int64_t[]){rows, 50}, .strides = (int64_t[]){100, 1}, .rank = 2};
  MemoryView left = {&half, 4, 0, span}, right = {&half, 4, 200, 200 + span},
             middle = {&half, 4, 196, 196 + span};
  ck_assert_int_eq(views_overlap(&left, &right), OVERLAP_NONE);
  ck_assert_int_eq(views_overlap(&left, &middle), OVERLAP_FOUND);

  Operand sixths = {.shape = &rows, .strides = (int64_t[]){6}, .rank = 1};
  Operand fourths = {.shape = &rows, .strides = (int64_t[]){4}, .rank = 1};
  MemoryView even = {&sixths, 4, 0, (rows - 1) * 24 + 4},
             odd = {&fourths, 4, 4, (rows - 1) * 16 + 8};
  ck_assert_int_eq(views_overlap(&even, &odd), OVERLAP_NONE);
}
END_TEST

Suite *overlap_suite(void) {
  Suite *suite = suite_create("overlap");
  TCase *tests = tcase_create("overlap");
  tcase_add_test(tests, random_views_agree_with_counting);
  tcase_add_test(tests, huge_slices_are_decided);
  suite_add_tcase(suite, tests);
  return suite;
}
