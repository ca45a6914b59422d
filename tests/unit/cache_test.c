// The disk cache, alone and under whole processes.
#include "runtime/cache.h"
#include "runtime/cubin.h"
#include "tests/shim/shim.h"
#include "tests/unit/api_support.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char contents[] = "what an entry holds";

static Hash key(int number) { return (Hash){number, 0}; }

static bool holds(int number, const void *expected, size_t size) {
  Bytes found;
  bool hit = cache_read(CACHE_CUBIN, key(number), &found);
  if (hit && (found.size != size || memcmp(found.data, expected, size) != 0))
    ck_abort_msg("entry %d came back changed", number);
  free(found.data);
  return hit;
}

// The number of the cache's files that match; `first` gets one's path.
static size_t find_files(const char *pattern, char first[PATH_MAX]) {
  glob_t found = {0};
  snprintf(first, PATH_MAX, "%s/%s", getenv("TKC_CACHE_DIR"), pattern);
  if (!glob(first, 0, NULL, &found)) snprintf(first, PATH_MAX, "%s", found.gl_pathv[0]);
  size_t count = found.gl_pathc;
  globfree(&found);
  return count;
}

static void flip_bit(const char *path, off_t bit) {
  unsigned char byte;
  int file = open(path, O_RDWR);
  bool read = pread(file, &byte, 1, bit / 8) == 1;
  byte ^= 1 << bit % 8;
  if (!read || pwrite(file, &byte, 1, bit / 8) != 1) ck_abort_msg("cannot change %s", path);
  close(file);
}

static void set_age(const char *path, int seconds) {
  struct timespec then = {time(NULL) - seconds, 0};
  ck_assert_int_eq(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

START_TEST(every_flipped_bit_and_every_truncation_is_a_miss) {
  char path[PATH_MAX];
  struct stat file;
  cache_write(CACHE_CUBIN, key(1), contents, sizeof contents);
  ck_assert_int_eq(find_files("*", path), 1);
  ck_assert_int_eq(stat(path, &file), 0);
  for (off_t bit = 0; bit < 8 * file.st_size; bit++) {
    flip_bit(path, bit);
    ck_assert(!holds(1, contents, sizeof contents));
    flip_bit(path, bit);
  }
  ck_assert(holds(1, contents, sizeof contents));
  while (file.st_size--)
    ck_assert(!truncate(path, file.st_size) && !holds(1, contents, sizeof contents));
}
END_TEST

START_TEST(the_cache_is_private) {
  char path[PATH_MAX];
  struct stat folder;
  umask(0);
  cache_write(CACHE_CUBIN, key(1), contents, sizeof contents);
  ck_assert_int_eq(stat(getenv("TKC_CACHE_DIR"), &folder), 0);
  ck_assert_int_eq(folder.st_mode & 0777, 0700);
  find_files("*", path);
  ck_assert_int_eq(chmod(path, 0666), 0);
  ck_assert(!holds(1, contents, sizeof contents));
}
END_TEST

START_TEST(the_entries_used_longest_ago_go_first) {
  static char large[400 << 10];
  char path[PATH_MAX];
  setenv("TKC_CACHE_MB", "1", 1);
  for (int number = 1; number <= 2; number++)
    cache_write(CACHE_CUBIN, key(number), large, sizeof large);
  find_files("*1.tkcubin", path);
  set_age(path, 20);
  find_files("*2.tkcubin", path);
  set_age(path, 10);
  ck_assert(holds(1, large, sizeof large));
  cache_write(CACHE_CUBIN, key(3), large, sizeof large);
  ck_assert(holds(1, large, sizeof large) && !holds(2, large, sizeof large) &&
            holds(3, large, sizeof large));
}
END_TEST

START_TEST(a_tuning_record_stays_until_it_is_cleared) {
  static char large[400 << 10];
  char path[PATH_MAX];
  setenv("TKC_CACHE_MB", "1", 1);
  ck_assert(cache_write(_i, key(0), contents, sizeof contents));
  ck_assert_int_eq(find_files("*", path), 1);
  set_age(path, 1000);
  for (int number = 1; number <= 4; number++)
    cache_write(CACHE_CUBIN, key(number), large, sizeof large);
  ck_assert_int_eq(access(path, R_OK), 0);
  ck_assert_int_eq(find_files("*.tkcubin", path), 2);
  OK(tk_cache_clear());
  ck_assert_int_eq(find_files("*", path), 0);
}
END_TEST

START_TEST(clearing_spares_other_files) {
  char path[PATH_MAX];
  tk_cache_info info = {.struct_size = sizeof info};
  OK(tk_cache_clear());
  cache_write(CACHE_CUBIN, key(1), contents, sizeof contents);
  find_files("thesis.tkcubin", path);
  close(creat(path, 0600));
  OK(tk_cache_describe(&info));
  ck_assert(info.entries == 1 && info.bytes > sizeof contents);
  OK(tk_cache_clear());
  ck_assert_int_eq(find_files("*", path), 1);
  ck_assert_ptr_nonnull(strstr(path, "thesis"));
}
END_TEST

// ---- Whole processes ----

enum { COMPILED = 10, CACHED = 11 };

static int launch_and_check(void) {
  static _Alignas(16) float x[4] = {1, 2, 3, 4}, y[4];
  SHIM(shim_fail)("nvrtcCompileProgram", 1, 0); // fails nothing, but notes the call
  OK(tk_launch(
      kernel_of(test_kernels, "scale"),
      ARGS(tk_float_arg(3), TENSOR(GPU(0), TK_F32, x, 1, 4), TENSOR(GPU(0), TK_F32, y, 1, 4)),
      NULL));
  expect_floats(0, y, (float[]){3, 6, 9, 12}, 4);
  return SHIM(shim_failed_call)() ? COMPILED : CACHED;
}

static pid_t start(int (*work)(void)) {
  pid_t child = fork();
  if (!child) _exit(work());
  return child;
}

static int outcome_of(pid_t child) {
  int status;
  ck_assert_int_eq(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static int run(int (*work)(void)) { return outcome_of(start(work)); }

START_TEST(thirty_two_processes_share_a_cold_cache) {
  char path[PATH_MAX];
  pid_t children[32];
  ck_assert_int_eq(run(launch_and_check),
                   COMPILED); // so that the fake NVRTC need not run g++ 32 times
  OK(tk_cache_clear());
  for (int i = 0; i < COUNT_OF(children); i++) children[i] = start(launch_and_check);
  for (int i = 0; i < COUNT_OF(children); i++) ck_assert_int_ge(outcome_of(children[i]), COMPILED);
  ck_assert_int_eq(find_files("*.tkcubin", path), 1);
  ck_assert_int_eq(find_files("*draft*", path), 0);
  ck_assert_int_eq(run(launch_and_check), CACHED);
}
END_TEST

START_TEST(a_damaged_entry_is_rebuilt) {
  char path[PATH_MAX];
  ck_assert_int_eq(run(launch_and_check), COMPILED);
  find_files(_i < 2 ? "*.tkcubin" : "*.tknote", path);
  if (_i % 2)
    flip_bit(path, 4000);
  else
    ck_assert_int_eq(truncate(path, 500), 0);
  ck_assert_int_eq(run(launch_and_check), _i < 2 ? COMPILED : CACHED);
  ck_assert_int_eq(run(launch_and_check), CACHED);
}
END_TEST

// A file may hold part of an entry, and no more.
static void limit_files(void) { setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 16, 1 << 16}); }

static int write_forever(void) {
  static char large[8 << 20];
  for (;;) cache_write(CACHE_CUBIN, key(1), large, sizeof large);
  return 0;
}

START_TEST(a_writer_killed_midway_leaves_no_entry) {
  static char large[8 << 20];
  char draft[PATH_MAX];
  for (bool caught = false; !caught;) {
    OK(tk_cache_clear());
    pid_t writer = start(write_forever);
    while (!find_files("*draft*", draft)) continue;
    kill(writer, SIGKILL);
    ck_assert_int_eq(outcome_of(writer), -SIGKILL);
    char entry[PATH_MAX];
    caught = find_files("*draft*", draft) && !find_files("*.tkcubin", entry);
    ck_assert(holds(1, large, sizeof large) == (find_files("*.tkcubin", entry) > 0));
  }
  cache_write(CACHE_CUBIN, key(1), large, sizeof large);
  ck_assert(holds(1, large, sizeof large));
  set_age(draft, 2 * 3600);
  cache_write(CACHE_CUBIN, key(2), contents, sizeof contents);
  ck_assert_int_eq(find_files("*draft*", draft), 0);
}
END_TEST

START_TEST(a_full_or_unwritable_disk_costs_only_speed) {
  static char large[1 << 17];
  char path[PATH_MAX];
  setenv("TKC_CACHE_DIR", "/dev/null/cache", 1);
  ck_assert_int_eq(run(launch_and_check), COMPILED);
  ck_assert_int_eq(run(launch_and_check), COMPILED);
  setenv("TKC_CACHE_DIR", test_folder(), 1);
  limit_files();
  cache_write(CACHE_CUBIN, key(1), large, sizeof large);
  ck_assert_int_eq(find_files("*", path), 0);
}
END_TEST

static int launch_without_loading_nvrtc(void) {
  int outcome = launch_and_check();
  return nvrtc_is_loaded() ? 0 : outcome;
}

START_TEST(a_filled_cache_needs_no_nvrtc_and_can_move) {
  char moved[PATH_MAX];
  ck_assert_int_eq(run(launch_and_check), COMPILED);
  ck_assert_int_eq(run(launch_without_loading_nvrtc), CACHED);
  snprintf(moved, sizeof moved, "%s/moved", test_folder());
  ck_assert_int_eq(rename(getenv("TKC_CACHE_DIR"), moved), 0);
  setenv("TKC_CACHE_DIR", moved, 1);
  setenv("TKC_NVRTC", "/nowhere/libnvrtc.so", 1);
  ck_assert_int_eq(run(launch_without_loading_nvrtc), CACHED);
}
END_TEST

START_TEST(another_nvrtc_compiles_afresh) {
  ck_assert_int_eq(run(launch_and_check), COMPILED);
  setenv("TKC_NVRTC", BUILD_DIR "/shim/libcuda.so.1", 1);
  ck_assert_int_eq(run(launch_and_check), CACHED);
  setenv("TKC_NVRTC", BUILD_DIR "/shim/libcuda.so", 1);
  setenv("TKC_SHIM_NVRTC", "13", 1);
  ck_assert_int_eq(run(launch_and_check), COMPILED);
}
END_TEST

static uint64_t entries_after(NvrtcCompilation compilation, const char *release) {
  Bytes cubin;
  CacheUse use;
  OK(cubin_of(&compilation, release, &cubin));
  free(cubin.data);
  OK(cache_describe(&use));
  return use.cubins;
}

START_TEST(the_key_covers_all_that_decides_the_code) {
  NvrtcCompilation plain = {.source = "", .name = "a.cu", .arch = 80}, other = plain;
  ck_assert_int_eq(entries_after(plain, "1"), 1);
  ck_assert_int_eq(entries_after(plain, "1"), 1);
  ck_assert_int_eq(entries_after(plain, "2"), 2);
  other.source = "// changed";
  ck_assert_int_eq(entries_after(other, "1"), 3);
  other.arch = 90;
  ck_assert_int_eq(entries_after(other, "1"), 4);
  other.arch_specific = true;
  ck_assert_int_eq(entries_after(other, "1"), 5);
  other.options = (const char *[]){"-DA=1", NULL};
  ck_assert_int_eq(entries_after(other, "1"), 6);
  other.source = "#include <stddef.h>";
  ck_assert_int_eq(entries_after(other, "1"), 6);
}
END_TEST

Suite *cache_suite(void) {
  Suite *suite = suite_create("cache");
  TCase *tests = add_api_case(suite, "cache", true);
  tcase_add_test(tests, every_flipped_bit_and_every_truncation_is_a_miss);
  tcase_add_test(tests, the_cache_is_private);
  tcase_add_test(tests, the_entries_used_longest_ago_go_first);
  tcase_add_loop_test(tests, a_tuning_record_stays_until_it_is_cleared, CACHE_TUNING, CACHE_KINDS);
  tcase_add_test(tests, clearing_spares_other_files);
  tcase_add_test(tests, thirty_two_processes_share_a_cold_cache);
  tcase_add_loop_test(tests, a_damaged_entry_is_rebuilt, 0, 4);
  tcase_add_test(tests, a_writer_killed_midway_leaves_no_entry);
  tcase_add_test(tests, a_full_or_unwritable_disk_costs_only_speed);
  tcase_add_test(tests, a_filled_cache_needs_no_nvrtc_and_can_move);
  tcase_add_test(tests, another_nvrtc_compiles_afresh);
  tcase_add_test(tests, the_key_covers_all_that_decides_the_code);
  return suite;
}
