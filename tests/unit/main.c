// Runs every suite. The build defines SUITES from the names of the files in this folder.
#include <check.h>
#include <stdlib.h>

#define SUITE(name) Suite *name##_suite(void);
SUITES
#undef SUITE

int main(void) {
  // Check's 4 seconds are too few for a sanitized test on a busy machine.
  setenv("CK_DEFAULT_TIMEOUT", "120", 0);
  SRunner *runner = srunner_create(NULL);
#define SUITE(name) srunner_add_suite(runner, name##_suite());
  SUITES
  srunner_run_all(runner, CK_ENV);
  int failed = srunner_ntests_failed(runner);
  srunner_free(runner);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
