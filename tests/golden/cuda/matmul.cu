// matmul: product by wgmma, tiles of 128 x 256, a ring of 4, stores deferred, 'b' shared by 2 blocks.
// Launch 128 blocks of 384 threads, with 229440 bytes of dynamic shared memory. It needs sm_90a.
extern "C" __global__ void __launch_bounds__(384, 1) __cluster_dims__(2) tk_matmul_c(
    const __grid_constant__ tk::TensorMap a_map,
    const __grid_constant__ tk::TensorMap b_map,
    const __grid_constant__ tk::TensorMap c_map
) {
  const auto load_a = [&](int batch, int tile, int step, unsigned address, tk::Mbarrier full) {
    tk::load_box(address, a_map, tk::corner(step * 64, tile * 128), full);
  };
  const auto load_b = [&](int batch, int tile, int step, unsigned address, tk::Mbarrier full) {
    tk::load_box<2>(address, b_map, tk::corner(tile * 256, step * 64), full);
    tk::load_box<2>(address + 0x2000u, b_map, tk::corner(tile * 256 + 64, step * 64), full);
    tk::load_box<2>(address + 0x4000u, b_map, tk::corner(tile * 256 + 128, step * 64), full);
    tk::load_box<2>(address + 0x6000u, b_map, tk::corner(tile * 256 + 192, step * 64), full);
  };
  const auto epilogue = [&](int batch, int row_tile, int column_tile, int row, int pair, tk::Lanes<float, 2> *sums, tk::Lanes<float, 2> *out) {
    #pragma unroll
    for (int lane = 0; lane < 2; lane++)
      out[0][lane] = sums[0][lane];
  };
  const auto write = [&](int batch, int row_tile, int column_tile, int output, int row, int column, unsigned address) {
    if (output == 0)
      tk::store_box(c_map, tk::corner(column_tile * 256 + column, row_tile * 128 + row), address);
  };
  tk::prefetch_maps(a_map, b_map, c_map);
  struct tk_shape {
    struct Left {
      using Element = tk::bf16;
      int length = 128;
      int count = 1;
      bool along_rows = false;
    };
    struct Right {
      using Element = tk::bf16;
      int length = 256;
      int count = 1;
      bool along_rows = true;
    };
    bool left_is_input = true;
    bool right_is_input = true;
    bool waits = false;
    int promoted_terms = 0;
    int columns_to_a_scale = 0;
    struct Output {
      using Element = tk::bf16;
      int count = 1;
      bool by_tma = true;
      bool in_pieces = false;
      bool reads = false;
    };
    int slots = 4;
    tk::Teamwork teamwork = tk::Teamwork::deferring;
    int cluster_rows = 2;
    int cluster_columns = 1;
    int split_k = 1;
    int partial_columns = 0;
    int diagonal_blocks = 1;
    bool sparse = false;
    int scaled_steps = 0;
    bool rolled_epilogue = false;
    using Sum = float;
    int segment = 0;
    int subtotal_steps = 0;
  };
  tk::WgmmaProduct<tk_shape>::run(1, 32, 16, 64, load_a, load_b, epilogue, 0, write);
}
