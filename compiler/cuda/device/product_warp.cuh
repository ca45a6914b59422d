// Matrix products on sm_80 and later, with operands that may lie anywhere or be computed. A block
// takes one tile; all its threads fill the stages, and all its warps multiply.

// Operands of LENGTH rows each, side by side in a stage with 128 bytes along K. The hook
// `load(batch, tile, step, row, k, out[COUNT])` counts in pieces of 16 bytes along K or, if
// ALONG_ROWS, along the rows. If COPIED it says where each lies, and otherwise it gives its floats.
// Here K counts 16-bit elements, or halves of TF32 ones.
template <class T, int LENGTH, int OPERANDS, bool ALONG_ROWS, bool COPIED> struct LoadedOperand {
  static constexpr int ROWS = LENGTH, COUNT = OPERANDS;
  static constexpr int BYTES = COUNT * ROWS * 128, PIECES = ROWS * 8, PIECE = 16 / sizeof(T);
  // Of the piece that starts at an element. Across the rows, narrow tiles fold K into 128 bytes.
  __device__ static unsigned place(int operand, int row, int k) {
    if (!ALONG_ROWS) return swizzled(operand * ROWS + row, k / 8);
    constexpr int WIDTH = ROWS < 64 ? ROWS : 64;
    const int piece = (row / WIDTH * 64 + k) * (WIDTH / 8) + row % WIDTH / 8;
    return operand * ROWS * 128 + swizzled(piece / 8, piece % 8);
  }
  template <int THREADS, class Load>
  __device__ __forceinline__ static void fill(unsigned stage, int batch, int tile, int step,
                                              Load load) {
    Pack<T, PIECE> packs[(PIECES + THREADS - 1) / THREADS][COUNT];
    auto place_of = [&](int operand, int row, int k) {
      return stage + (ALONG_ROWS ? place(operand, 8 * row, k) : place(operand, row, 8 * k));
    };
    for_each_piece<THREADS, ROWS, 64, 8, ALONG_ROWS>([&](int turn, int row, int k) {
      if constexpr (COPIED) {
        Piece pieces[COUNT];
        load(batch, tile, step, row, k, pieces);
#pragma unroll
        for (int i = 0; i < COUNT; i++)
          copy_async(place_of(i, row, k), pieces[i].first, sizeof(T) * pieces[i].count);
      } else {
        float values[COUNT][PIECE];
        load(batch, tile, step, row, k, values);
#pragma unroll
        for (int i = 0; i < COUNT; i++) packs[turn][i] = to_pack<T>(values[i]);
      }
    });
    // No store comes between the loads, so they are all in flight together.
    if constexpr (!COPIED)
      for_each_piece<THREADS, ROWS, 64, 8, ALONG_ROWS>([&](int turn, int row, int k) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) store_shared(place_of(i, row, k), packs[turn][i].words);
      });
  }
  // 16 rows by 16 along K: words 0 and 2 are of the first 8 rows, and 0 and 1 of the first 8 steps.
  __device__ static void read(unsigned (&words)[4], unsigned stage, int operand, int row, int k) {
    const int lane = threadIdx.x % 32, within = lane % 8;
    row += lane / 8 % 2 * 8 + (ALONG_ROWS ? 0 : within);
    k += lane / 16 * 8 + (ALONG_ROWS ? within : 0);
    load_matrices<ALONG_ROWS>(words, stage + place(operand, row, k));
  }
};

// The warps stand DOWN by ACROSS. `finish` is as for GroupProduct, with no `out`.
template <class T, class Left, class Right, int STAGES, int DOWN, int ACROSS, bool ROLLED>
struct WarpProduct {
  static constexpr int ROWS = Left::ROWS, COLUMNS = Right::ROWS, PRODUCTS = Right::COUNT;
  static constexpr int THREADS = 32 * DOWN * ACROSS, STAGE_BYTES = Left::BYTES + Right::BYTES;
  static constexpr int HIGH = ROWS / DOWN / 16, WIDE = COLUMNS / ACROSS / 16; // in squares of 16
  using Sums = float[HIGH][WIDE][PRODUCTS][8];
  __device__ __forceinline__ static void multiply(Sums &sums, unsigned stage, int top, int first) {
#pragma unroll
    for (int k = 0; k < 64; k += 16) {
      unsigned left[HIGH][4], right[4];
#pragma unroll
      for (int i = 0; i < HIGH; i++) Left::read(left[i], stage, 0, top + 16 * i, k);
#pragma unroll
      for (int j = 0; j < WIDE * PRODUCTS; j++) {
        Right::read(right, stage + Left::BYTES, j / WIDE, first + j % WIDE * 16, k);
#pragma unroll
        for (int i = 0; i < HIGH; i++) {
          warp_multiply<T>(sums[i][j % WIDE][j / WIDE], left[i], right[0], right[2]);
          warp_multiply<T>(sums[i][j % WIDE][j / WIDE] + 4, left[i], right[1], right[3]);
        }
      }
    }
  }
  template <class LoadLeft, class LoadRight, class Finish>
  __device__ __forceinline__ static void run(int batches, int row_tiles, int column_tiles,
                                             int steps, LoadLeft load_left, LoadRight load_right,
                                             Finish finish) {
    const TilePlace tile = TileOrder<8>{batches, row_tiles, column_tiles}[blockIdx.x];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int top = warp / ACROSS * HIGH * 16, first = warp % ACROSS * WIDE * 16;
    auto stage = [](unsigned step) { return dynamic_shared() + step % STAGES * STAGE_BYTES; };
    Sums sums = {};
#pragma unroll 1
    for (int step = 1 - STAGES; step < steps; step++) {
      wait_for_copies<STAGES - 2>();
      __syncthreads();
      if (const int ahead = step + STAGES - 1; ahead < steps) {
        Left::template fill<THREADS>(stage(ahead), tile.batch, tile.row, ahead, load_left);
        Right::template fill<THREADS>(stage(ahead) + Left::BYTES, tile.batch, tile.column, ahead,
                                      load_right);
      }
      commit_copies();
      if (step >= 0) multiply(sums, stage(step), top, first);
    }
#pragma unroll(ROLLED ? 1 : HIGH)
    for (int i = 0; i < HIGH; i++) {
      float pairs[WIDE * 4][PRODUCTS][2];
      with_constant<HIGH>(i, [&](int chosen) {
#pragma unroll
        for (int j = 0; j < WIDE * 8 * PRODUCTS; j++) {
          const int product = j % PRODUCTS, sum = j / PRODUCTS;
          pairs[sum / 2][product][sum % 2] = sums[chosen][sum / 8][product][sum % 8];
        }
      });
#pragma unroll
      for (int j = 0; j < WIDE * 4; j++)
        finish(tile.batch, tile.row, tile.column, top + 16 * i + j % 2 * 8 + lane / 4,
               first / 2 + j / 2 * 4 + lane % 4, pairs[j]);
    }
  }
};
