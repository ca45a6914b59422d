// Serves requests of any length with one plan, and survives a bad one.
//
//   cc serve.c $(pkg-config --cflags --libs tkc) -o serve
#include <stdio.h>
#include <stdlib.h>
#include <tkc.h>

enum { WORDS = 4, WIDTH = 2, MOST_TOKENS = 8 };

static const char source[] = "kernel embed(table: f32[V, D], ids: i32[T]) -> (y: f32[D]) {\n"
                             "  y[d] = mean[t](table[ids[t], d])\n"
                             "}\n";

#define CHECK(call)                                                                                \
  if ((call) != TK_OK) return fprintf(stderr, "%s\n", tk_last_error()), EXIT_FAILURE

int main(void) {
  static const float vectors[WORDS][WIDTH] = {{0, 0}, {1, 10}, {2, 20}, {3, 30}};
  static const struct {
    int64_t tokens;
    int32_t ids[MOST_TOKENS];
  } requests[] = {{1, {3}}, {2, {1, 99}}, {4, {0, 1, 2, 3}}};

  int64_t table_shape[] = {WORDS, WIDTH}, tokens = MOST_TOKENS, width = WIDTH;
  DLTensor table = {NULL, {kDLCUDA, 0}, 2, tk_type_to_dlpack(TK_F32), table_shape, NULL, 0};
  DLTensor ids = {NULL, {kDLCUDA, 0}, 1, tk_type_to_dlpack(TK_I32), &tokens, NULL, 0};
  DLTensor y = {NULL, {kDLCUDA, 0}, 1, tk_type_to_dlpack(TK_F32), &width, NULL, 0};
  tk_arg args[] = {tk_tensor_arg(&table), tk_tensor_arg(&ids), tk_tensor_arg(&y),
                   tk_dynamic_arg("T")};

  // All the compiling happens here, before the first request.
  tk_program *program;
  tk_plan *plan;
  tk_stream stream;
  CHECK(tk_program_create(source, "embed.tk", NULL, &program));
  CHECK(tk_prepare(tk_program_kernel_at(program, 0), args, 4, &plan));
  CHECK(tk_stream_create(0, &stream));
  CHECK(tk_device_alloc(0, sizeof vectors, &table.data));
  CHECK(tk_device_alloc(0, sizeof requests[0].ids, &ids.data));
  CHECK(tk_device_alloc(0, sizeof vectors[0], &y.data));
  CHECK(tk_copy_to_device(0, table.data, vectors, sizeof vectors, stream));

  for (size_t i = 0; i < sizeof requests / sizeof *requests; i++) {
    float mean[WIDTH];
    tokens = requests[i].tokens;
    CHECK(tk_copy_to_device(0, ids.data, requests[i].ids, sizeof requests[i].ids, stream));
    CHECK(tk_plan_launch(plan, args, 3, stream));
    tk_status status = tk_wait(0, stream);
    if (status == TK_ERROR_BOUNDS) {
      printf("request %zu: unknown token\n", i);
      continue;
    }
    CHECK(status);
    CHECK(tk_copy_to_host(0, mean, y.data, sizeof mean, stream));
    printf("request %zu: %g %g\n", i, mean[0], mean[1]);
  }

  CHECK(tk_device_free(0, table.data));
  CHECK(tk_device_free(0, ids.data));
  CHECK(tk_device_free(0, y.data));
  CHECK(tk_stream_destroy(0, stream));
  tk_program_destroy(program);
  return EXIT_SUCCESS;
}
