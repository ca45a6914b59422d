// Any bytes as source text either get a marked error, or become CUDA C. So do the gradient and
// the batch of each kernel.
#include "tests/fuzz/libfuzzer/target.h"

#include <string.h>
#include <tkc.h>

enum { MOST_KERNELS = 4, MOST_SETTINGS = 64, MOST_PARAMETERS = 256 };

static const char *const architectures[] = {"sm_75", "sm_80", "sm_90", "sm_120"};
static const int64_t extents[] = {0, 1, 2, 3, 8, 16, 17, 64, 100, 128, 256, 1000, 4096, 131072};

// The text decides its own settings, so a finding is a plain .tk file.
static unsigned pick(uint64_t *state, size_t choices) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (unsigned)((*state >> 33) % choices);
}
#define PICK(state, array) (array)[pick(state, sizeof(array) / sizeof *(array))]

static void expect_refusal(tk_status status) {
  if (status == TK_ERROR_PROGRAM || status == TK_ERROR_BOUNDS)
    EXPECT(strstr(tk_last_error(), ": error: "), tk_last_error());
  else
    EXPECT(status == TK_ERROR_ARGUMENT, tk_last_error());
}

static void emit(const tk_kernel *kernel, const tk_type *types, tk_emit_kind kind, bool fix_sizes,
                 uint64_t *state) {
  const tk_kernel_info *info = tk_kernel_describe(kernel);
  tk_arg settings[MOST_SETTINGS];
  int count = 0;
  for (int i = 0; i < info->type_variable_count && count < MOST_SETTINGS; i++)
    settings[count++] = tk_type_arg(info->type_variables[i], types[i]);
  for (int i = 0; fix_sizes && i < info->size_count && count < MOST_SETTINGS; i++)
    settings[count++] = tk_size_arg(info->sizes[i], PICK(state, extents));

  tk_emit_options options = {sizeof options, kind, PICK(state, architectures), NULL};
  char *text;
  size_t bytes;
  tk_status status = tk_emit(NULL, kernel, settings, count, &options, &text, &bytes);
  if (status == TK_OK)
    EXPECT(bytes && strlen(text) == bytes, text);
  else
    expect_refusal(status);
  tk_free(text);
}

static void derive(const tk_kernel *kernel, const tk_type *types, uint64_t *state) {
  tk_gradient *gradient;
  tk_gradient_options options = {sizeof options, .types = types};
  tk_status status = tk_gradient_create(kernel, &options, &gradient);
  if (status != TK_OK) {
    expect_refusal(status);
    return;
  }
  emit(tk_gradient_describe(gradient)->backward, types, TK_EMIT_CUDA, true, state);
  tk_gradient_destroy(gradient);
}

static void batch(const tk_kernel *kernel, const tk_type *types, uint64_t *state) {
  bool batched[MOST_PARAMETERS];
  for (int i = 0; i < MOST_PARAMETERS; i++) batched[i] = pick(state, 2);
  char *source;
  tk_status status = tk_batch_source(kernel, types, batched, &source);
  if (status != TK_OK) {
    expect_refusal(status);
    return;
  }
  tk_program *program;
  EXPECT(tk_program_create(source, "batch.tk", NULL, &program) == TK_OK, tk_last_error());
  tk_program_destroy(program);
  tk_free(source);
}

static void try_kernel(const tk_kernel *kernel, uint64_t *state) {
  tk_type types[MOST_PARAMETERS];
  for (int i = 0; i < MOST_PARAMETERS; i++) types[i] = (tk_type)pick(state, TK_F8E5M2 + 1);
  emit(kernel, types, TK_EMIT_IR, false, state);
  emit(kernel, types, TK_EMIT_CUDA, pick(state, 3), state);
  derive(kernel, types, state);
  batch(kernel, types, state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!size) return 0;
  uint64_t state = size;
  tk_program_options options = {sizeof options, size, .fast_math = !pick(&state, 8)};
  tk_program *program;
  tk_status status = tk_program_create((const char *)data, "fuzzed.tk", &options, &program);
  if (status != TK_OK) {
    EXPECT(status == TK_ERROR_PROGRAM, tk_last_error());
    EXPECT(strstr(tk_last_error(), "fuzzed.tk:") && strstr(tk_last_error(), ": error: "),
           tk_last_error());
    return 0;
  }
  for (int k = 0; k < tk_program_kernel_count(program) && k < MOST_KERNELS; k++)
    try_kernel(tk_program_kernel_at(program, k), &state);
  tk_program_destroy(program);
  return 0;
}
