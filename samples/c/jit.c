// Compiles a kernel at run time and launches it, with no other CUDA library.
//
//   cc jit.c $(pkg-config --cflags --libs tkc) -o jit
#include <stdio.h>
#include <stdlib.h>
#include <tkc.h>

static const char source[] = "kernel softmax(x: f32[M, N]) -> (y: f32[M, N]) {\n"
                             "  let top[m] = max[n](x[m, n])\n"
                             "  let e[m, n] = exp(x[m, n] - top[m])\n"
                             "  y[m, n] = e[m, n] / sum[k](e[m, k])\n"
                             "}\n";

static void check(tk_status status) {
  if (status == TK_OK) return;
  fprintf(stderr, "%s\n", tk_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  tk_program *program;
  tk_kernel *softmax;
  check(tk_program_create(source, "softmax.tk", NULL, &program));
  check(tk_program_kernel(program, "softmax", &softmax));

  float rows[2][3] = {{1, 2, 3}, {0, 0, 0}};
  int64_t shape[] = {2, 3};
  DLTensor x = {NULL, {kDLCUDA, 0}, 2, tk_type_to_dlpack(TK_F32), shape, NULL, 0}, y = x;
  check(tk_device_alloc(0, sizeof rows, &x.data));
  check(tk_device_alloc(0, sizeof rows, &y.data));
  check(tk_copy_to_device(0, x.data, rows, sizeof rows, NULL));

  tk_arg args[] = {tk_tensor_arg(&x), tk_tensor_arg(&y)};
  check(tk_launch(softmax, args, 2, NULL));
  check(tk_wait(0, NULL));

  check(tk_copy_to_host(0, rows, y.data, sizeof rows, NULL));
  for (int m = 0; m < 2; m++) printf("%.3f %.3f %.3f\n", rows[m][0], rows[m][1], rows[m][2]);

  check(tk_device_free(0, x.data));
  check(tk_device_free(0, y.data));
  tk_program_destroy(program);
  return EXIT_SUCCESS;
}
