// column_sum, launch 1 of 2: column, 8 threads to a row, 32 points to a thread in vectors of 8.
// Launch 1024 blocks of 256 threads.
extern "C" __global__ void __launch_bounds__(256) tk_column_sum_partialSum(
    const tk::bf16 *__restrict__ x, // [65536, 1024], aligned to 16 bytes
    float *__restrict__ partial_sum // scratch [256, 1024], aligned to 16 bytes
) {
  tk::let_next_launch_start();
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int partn_vector = block * 32 + thread % 32;

  // Reduce the row: sum.
  float sum[8];
  #pragma unroll
  for (int u = 0; u < 8; u++)
    sum[u] = 0.0f;
  for (int step = 0; step < 8; step++) {
    tk::Pack<tk::bf16, 8> x_in[4];
    #pragma unroll
    for (int s = 0; s < 4; s++) {
      const int part = step * 32 + s * 8 + thread / 32;
      x_in[s] = tk::load<8>(x + (partn_vector / 128 * 262144 + part * 1024 + partn_vector % 128 * 8));
    }
    #pragma unroll
    for (int s = 0; s < 4; s++) {
      #pragma unroll
      for (int u = 0; u < 8; u++)
        sum[u] += x_in[s][u];
    }
  }
  #pragma unroll
  for (int u = 0; u < 8; u++)
    sum[u] = tk::reduce<8, 256, 32>(sum[u], tk::Sum());

  // Store partial_sum.
  if (thread / 32 == 0) {
    float partial_sum_out[8];
    #pragma unroll
    for (int u = 0; u < 8; u++)
      partial_sum_out[u] = sum[u];
    tk::store_long<8>(partial_sum + partn_vector * 8, partial_sum_out, 0, 8);
  }
}

// column_sum, launch 2 of 2: column, 16 threads to a row, 16 points to a thread, held in registers.
// Launch 64 blocks of 256 threads.
extern "C" __global__ void __launch_bounds__(256) tk_column_sum_s(
    float *__restrict__ s, // [1024], aligned to 16 bytes
    const float *__restrict__ partial_sum // scratch [256, 1024], aligned to 16 bytes
) {
  tk::wait_for_earlier_launch();
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int n = block * 16 + thread % 16;

  // Reduce the row: sum.
  float sum = 0.0f;
  float partial_sum_in[16];
  #pragma unroll
  for (int s2 = 0; s2 < 16; s2++) {
    const int part = s2 * 16 + thread / 16;
    partial_sum_in[s2] = partial_sum[part * 1024 + n];
  }
  #pragma unroll
  for (int s2 = 0; s2 < 16; s2++)
    sum += partial_sum_in[s2];
  sum = tk::reduce<16, 256, 16>(sum, tk::Sum());

  // Store s.
  if (thread / 16 == 0)
    s[n] = sum;
}
