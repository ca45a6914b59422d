// saxpy: map, 4 points to a thread in vectors of 4.
// Launch (N + 511) // 512 blocks of 128 threads.
extern "C" __global__ void __launch_bounds__(128) tk_saxpy_z(
    float a,
    const float *__restrict__ x, // [N], aligned to 16 bytes
    const float *__restrict__ y, // [N], aligned to 16 bytes
    float *__restrict__ z, // [N], aligned to 16 bytes
    long long N
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  tk::Pack<float, 4> x_in;
  tk::Pack<float, 4> y_in;
  const long long i_tile = block;
  const long long i_vector = tk::min(i_tile * 128 + thread, (N + 3) / 4 - 1);
  x_in = tk::load_part<4>(x + i_vector * 4, 0, N - i_vector * 4);
  y_in = tk::load_part<4>(y + i_vector * 4, 0, N - i_vector * 4);
  if (i_tile * 128 + thread < (N + 3) / 4) {
    float z_out[4];
    #pragma unroll
    for (int u = 0; u < 4; u++)
      z_out[u] = fmaf(a, x_in[u], y_in[u]);
    tk::store_part<4>(z + i_vector * 4, z_out, 0, N - i_vector * 4);
  }
}
