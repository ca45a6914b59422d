// tkc tune: a line for each candidate, under a bar on a terminal.
#include "compiler/cli/commands.h"
#include "compiler/cli/gpu.h"
#include "compiler/cli/program.h"
#include "compiler/cli/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A negative share takes the bar away.
static void draw_bar(double share) {
  static const char full[] = "##############################";
  enum { WIDTH = sizeof full - 1 };
  if (!isatty(STDERR_FILENO)) return;
  fputs("\r\033[K", stderr);
  if (share >= 0)
    fprintf(stderr, "[%-*.*s] %.0f%%", WIDTH, (int)(share * WIDTH), full, 100 * share);
}

static bool show_trial(const tk_trial *trial, void *unused) {
  (void)unused;
  draw_bar(-1);
  printf("%-12s ", trial->candidate ? format("candidate %d", trial->candidate) : "default");
  if (trial->problem)
    printf("rejected: %.*s\n", (int)strcspn(trial->problem, "\n"), trial->problem);
  else
    printf("%9.1f us\n", trial->seconds * 1e6);
  fflush(stdout);
  if (trial->progress < 1) draw_bar(trial->progress);
  return true;
}

static void show_result(const tk_tuning *tuning) {
  printf("tried %d of %d: ", tuning->tried, tuning->candidate_count);
  if (tuning->winner)
    printf("candidate %d wins with %.1f us, %.2f times as fast as the default\n", tuning->winner,
           tuning->best_seconds * 1e6, tuning->default_seconds / tuning->best_seconds);
  else
    printf("the default stays, at %.1f us\n", tuning->default_seconds * 1e6);
}

int command_tune(const Options *options) {
  tk_program *program = load_program(options);
  tk_kernel *kernel = choose_kernel(program, options);
  int device = options->device;
  describe_gpu(device);
  CliCall call = prepare_call(kernel, options, true);
  const tk_arg *args = upload_call(&call, device);
  tk_tune_options settings = {sizeof settings, options->seconds, show_trial, NULL};
  tk_tuning tuning = {.struct_size = sizeof tuning};
  draw_bar(0);
  tk_status status = tk_tune(kernel, args, call.arg_count, NULL, &settings, &tuning);
  draw_bar(-1);
  require(status);
  show_result(&tuning);
  free_uploaded(&call, args, device);
  tk_program_destroy(program);
  if (tuning.saved) return EXIT_SUCCESS;
  stop(EXIT_ENVIRONMENT, "cannot save the result in the cache\nhint: set TKC_CACHE_DIR");
}
