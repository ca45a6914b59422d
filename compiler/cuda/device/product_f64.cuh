// Matrix products of doubles on the tensor cores, which round each step as an FMA does. A block
// takes one tile; all its threads fill the slots, and all its warps multiply.

// One side's share of a slot: 16 terms of `length` rows, which lie as they do in memory. The hook
// `load` is as for RegisterOperand.
template <class Side> struct F64Operand {
  static constexpr int ROWS = Side().length, PIECE = Side().piece, DEPTH = 16;
  static constexpr bool ALONG_ROWS = Side().along_rows;
  static constexpr Loading LOADING = Side().loading;
  // Half a warp reads 4 rows by 4 terms at once, which the padding spreads over all the banks.
  static constexpr int PITCH = (ALONG_ROWS ? ROWS : DEPTH) + 4;
  static constexpr int ELEMENTS = PITCH * (ALONG_ROWS ? DEPTH : ROWS);
  __device__ static int offset(int row, int k) {
    return ALONG_ROWS ? k * PITCH + row : row * PITCH + k;
  }

  template <int THREADS> struct Fetch {
    using Deal = Dealing<THREADS, ROWS, DEPTH, PIECE, ALONG_ROWS>;
    double values[Deal::TURNS][1][PIECE];
    __device__ static int piece_offset(int row, int k) {
      return ALONG_ROWS ? offset(PIECE * row, k) : offset(row, PIECE * k);
    }
    template <class Load>
    __device__ __forceinline__ void start(double *slot, int batch, int tile, int step, Load load) {
      if constexpr (LOADING == Loading::computed)
        Deal::for_each(
            [&](int turn, int row, int k) { load(batch, tile, step, row, k, values[turn]); });
      else
        Deal::template copy_each<LOADING, 1>(
            batch, tile, step, load, [&](int, int row, int k, Piece piece) {
              copy_some_async<8 * PIECE>(shared_address(slot + piece_offset(row, k)), piece.first,
                                         8 * piece.count);
            });
    }
    // What is computed past the last of the step's `terms` may be anything, even NaN.
    __device__ __forceinline__ void end(double *slot, int terms) {
      if constexpr (LOADING == Loading::computed)
        Deal::for_each([&](int turn, int row, int k) {
#pragma unroll
          for (int i = 0; i < PIECE; i++)
            slot[piece_offset(row, k) + i] =
                (ALONG_ROWS ? k : PIECE * k + i) < terms ? values[turn][0][i] : 0;
        });
    }
  };
};

// The fields of Shape:
//   Left, Right               each side, as for F64Operand
//   warp_rows, warp_columns   how the warps stand in the tile
//   slots, rolled_epilogue    as for WgmmaProduct
//   reads_ahead               whether there is such a hook
// `epilogue` is as for MmaProduct, with sums that are doubles. `read_ahead` takes the same
// parameters, and puts a pair that the epilogue needs after the sums. In an update in place, each
// load would otherwise wait for the store before it.
template <class Shape> struct F64Product {
  using Left = F64Operand<typename Shape::Left>;
  using Right = F64Operand<typename Shape::Right>;
  static constexpr int SLOTS = Shape().slots, DEPTH = Left::DEPTH;
  static constexpr int DOWN = Shape().warp_rows, ACROSS = Shape().warp_columns;
  static constexpr bool ROLLED = Shape().rolled_epilogue, READS = Shape().reads_ahead;
  static constexpr int THREADS = 32 * DOWN * ACROSS;
  static constexpr int HIGH = Left::ROWS / DOWN / 16, WIDE = Right::ROWS / ACROSS / 8;
  struct Slot {
    double left[Left::ELEMENTS], right[Right::ELEMENTS];
  };
  struct Fragments {
    double left[HIGH][2], right[WIDE];
  };

  template <class Terms, class LoadLeft, class LoadRight, class Epilogue, class Read = int>
  __device__ __forceinline__ static void run(int batches, int row_tiles, int column_tiles,
                                             Terms terms, LoadLeft load_left, LoadRight load_right,
                                             Epilogue epilogue, Read read_ahead = 0) {
    extern __shared__ __align__(16) char tk_slots[];
    Slot *const slots = (Slot *)tk_slots;
    auto slot = [&](unsigned step) -> Slot & { return slots[step % SLOTS]; };
    const TileIndex tile = TileOrder<8>{batches, row_tiles, column_tiles}[blockIdx.x];
    const int whole_steps = terms / DEPTH, steps = whole_steps + (terms % DEPTH > 0);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int top = warp / ACROSS * HIGH * 16, first = warp % ACROSS * WIDE * 8;
    typename Left::template Fetch<THREADS> left;
    typename Right::template Fetch<THREADS> right;
    auto start_fetch = [&](int step) {
      if (step >= steps) return;
      left.start(slot(step).left, tile.batch, tile.row, step, load_left);
      right.start(slot(step).right, tile.batch, tile.column, step, load_right);
    };
    auto end_fetch = [&](int step) {
      const int own_terms = step < whole_steps ? DEPTH : terms % DEPTH;
      if (step < steps)
        left.end(slot(step).left, own_terms), right.end(slot(step).right, own_terms);
      commit_copies();
    };
    Fragments fragments[2];
    auto read = [&](int step, int k) {
      const double *rows = slot(step).left + Left::offset(top + lane / 4, lane % 4);
      const double *columns = slot(step).right + Right::offset(first + lane / 4, lane % 4);
#pragma unroll
      for (int i = 0; i < 2 * HIGH; i++)
        fragments[k % 2].left[i / 2][i % 2] = rows[Left::offset(8 * i, 4 * k)];
#pragma unroll
      for (int j = 0; j < WIDE; j++)
        fragments[k % 2].right[j] = columns[Right::offset(8 * j, 4 * k)];
    };
    double sums[HIGH][WIDE][4] = {};
    auto multiply = [&](const Fragments &from) {
#pragma unroll
      for (int i = 0; i < HIGH * WIDE; i++)
        warp_multiply_f64(sums[i / WIDE][i % WIDE], from.left[i / WIDE], from.right[i % WIDE]);
    };
#pragma unroll 1
    for (int step = 0; step < SLOTS - 1; step++) start_fetch(step), end_fetch(step);
    wait_for_copies<SLOTS - 2>();
    __syncthreads();
    read(0, 0);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
      read(step, 1), multiply(fragments[0]);
      start_fetch(step + SLOTS - 1);
      read(step, 2), multiply(fragments[1]);
      read(step, 3), multiply(fragments[0]);
      end_fetch(step + SLOTS - 1);
      wait_for_copies<SLOTS - 2>();
      __syncthreads();
      read(step + 1, 0), multiply(fragments[1]);
    }
#pragma unroll(ROLLED ? 1 : 2)
    for (int half = 0; half < 2; half++) {
      double pairs[HIGH * WIDE][1 + READS][2];
      with_constant<2>(half, [&](int chosen) {
#pragma unroll
        for (int i = 0; i < 2 * HIGH * WIDE; i++)
          pairs[i / 2][0][i % 2] = sums[i / 2 / WIDE][i / 2 % WIDE][2 * chosen + i % 2];
      });
      auto row = [&](int i) { return top + i / WIDE * 16 + 8 * half + lane / 4; };
      auto pair = [&](int i) { return first / 2 + i % WIDE * 4 + lane % 4; };
      if constexpr (READS)
#pragma unroll
        for (int i = 0; i < HIGH * WIDE; i++)
          read_ahead(tile.batch, tile.row, tile.column, row(i), pair(i), pairs[i]);
#pragma unroll
      for (int i = 0; i < HIGH * WIDE; i++)
        epilogue(tile.batch, tile.row, tile.column, row(i), pair(i), pairs[i]);
    }
  }
};
