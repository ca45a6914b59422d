// embedding: map, 8 points to a thread in vectors of 8.
// Launch 512 blocks of 128 threads.
extern "C" __global__ void __launch_bounds__(128) tk_embedding_y(
    const tk::bf16 *__restrict__ table, // [50000, 1024], aligned to 16 bytes
    const int *__restrict__ ids, // [512], aligned to 16 bytes
    tk::bf16 *__restrict__ y, // [512, 1024], aligned to 16 bytes
    int *bounds_error // left alone unless there is one
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int td_vector = block * 128 + thread;
  int ids_in;
  tk::Pack<tk::bf16, 8> table_in = {};
  ids_in = ids[td_vector / 128];
  if (0 <= ids_in && ids_in < 50000)
    table_in = tk::load<8>(table + (ids_in * 1024LL + td_vector % 128 * 8));
  float y_out[8];
  #pragma unroll
  for (int u = 0; u < 8; u++) {
    const bool holds = ids_in < 50000;
    y_out[u] = 0 <= ids_in && holds ? table_in[u] : tk::nan();
    tk::report(bounds_error, ids_in >= 0 && holds ? 0u : 1u);
  }
  tk::store<8>(y + td_vector * 8, y_out);
}
