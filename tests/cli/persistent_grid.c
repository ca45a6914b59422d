// Multiplies matrices of ones through a C launcher, and prints its grid and how many sums are
// wrong.
#include <stdio.h>
#include <stdlib.h>

enum { M = 1024, N = 512, K = 64, F16_ONE = 0x3c00 };

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuMemAlloc_v2(void **memory, size_t bytes);
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream);
int cuStreamSynchronize(void *stream);

int kernels_load(void **module);
int kernels_launch_matmul(void *module, const void *a, const void *b, void *c, void *workspace,
                          int *fault, void *stream);

typedef int Launch(void *function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
                   void **arguments, void **extra);
Launch real_launch __asm__("__real_cuLaunchKernel"), watch_launch __asm__("__wrap_cuLaunchKernel");

int watch_launch(void *function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                 unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream,
                 void **arguments, void **extra) {
  printf("%u blocks\n", x);
  return real_launch(function, x, y, z, block_x, block_y, block_z, shared_bytes, stream, arguments,
                     extra);
}

int main(void) {
  static unsigned short ones[M * K];
  static float sums[M * N];
  void *context, *module, *operand, *result;
  for (int i = 0; i < M * K; i++) ones[i] = F16_ONE;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context) ||
      cuMemAlloc_v2(&operand, sizeof ones) || cuMemAlloc_v2(&result, sizeof sums) ||
      cuMemcpyHtoDAsync_v2(operand, ones, sizeof ones, NULL) || kernels_load(&module) ||
      kernels_launch_matmul(module, operand, operand, result, NULL, NULL, NULL) ||
      cuMemcpyDtoHAsync_v2(sums, result, sizeof sums, NULL) || cuStreamSynchronize(NULL))
    return EXIT_FAILURE;
  int wrong = 0;
  for (int i = 0; i < M * N; i++) wrong += sums[i] != K;
  printf("%d wrong\n", wrong);
  return EXIT_SUCCESS;
}
