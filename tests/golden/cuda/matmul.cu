// matmul: product by wgmma, tiles of 128 x 256, 4 stages, stores deferred, 'b' shared by 2 blocks.
// Launch 128 blocks of 384 threads, with 229440 bytes of dynamic shared memory. It needs sm_90a.
extern "C" __global__ void __launch_bounds__(384, 1) __cluster_dims__(2) tk_matmul_c(
    const __grid_constant__ tk::TensorMap a_map,
    const __grid_constant__ tk::TensorMap b_map,
    const __grid_constant__ tk::TensorMap c_map
) {
  const auto load_a = [&](int batch, int tile, int step, unsigned place, tk::Mbarrier full) {
    tk::load_box(place, a_map, tk::corner(step * 64, tile * 128), full);
  };
  const auto load_b = [&](int batch, int tile, int step, unsigned place, tk::Mbarrier full) {
    tk::load_box<2>(place, b_map, tk::corner(tile * 256, step * 64), full);
    tk::load_box<2>(place + 8192u, b_map, tk::corner(tile * 256 + 64, step * 64), full);
    tk::load_box<2>(place + 16384u, b_map, tk::corner(tile * 256 + 128, step * 64), full);
    tk::load_box<2>(place + 24576u, b_map, tk::corner(tile * 256 + 192, step * 64), full);
  };
  const auto finish = [&](int batch, int row_tile, int column_tile, int row, int pair, tk::Lanes<float, 2> *sums, tk::Lanes<float, 2> *out) {
    #pragma unroll
    for (int lane = 0; lane < 2; lane++)
      out[0][lane] = sums[0][lane];
  };
  const auto write = [&](int batch, int row_tile, int column_tile, int output, int row, int column, unsigned place) {
    if (output == 0)
      tk::store_box(c_map, tk::corner(column_tile * 256 + column, row_tile * 128 + row), place);
  };
  tk::prefetch_maps(a_map, b_map, c_map);
  tk::GroupProduct<tk::bf16, tk::StagedOperand<128, 1, false>, tk::StagedOperand<256, 1, true>, 4,
      tk::Teamwork::deferring, tk::Cluster<2, 1, 1>, tk::Patches<tk::bf16, 1, true, false>, false>::run(1, 32, 16, 64, load_a, load_b, finish, write);
}
