// Contractions without tensor cores: any reduction, of any function of a row's and a column's
// operands. A block takes one tile, and each thread keeps a small grid of its results in registers.

// One side's share of a slot: TERMS along K of `Side::count` operands, each of `length` rows. The
// hook `load(batch, tile, step, row, k, out[COUNT])` counts in pieces of `piece` elements along K
// or, with `along_rows`, along the rows. It gives the four values of a computed piece, and says
// where any other lies.
template <class Side, int TERMS> struct RegisterOperand {
  using T = typename Side::Element;
  static constexpr int ROWS = Side().length, COUNT = Side().count, PIECE = Side().piece,
                       DEPTH = TERMS;
  static constexpr bool ALONG_ROWS = Side().along_rows;
  static constexpr Loading LOADING = Side().loading;
  static constexpr bool COPIES = LOADING != Loading::computed;
  struct alignas(sizeof(T) < 4 ? 4 : 16) Four {
    T at[4];
  };

  // The padding spreads a transposing store over the banks.
  using Slot = Four[DEPTH][COUNT][ROWS / 4 + !ALONG_ROWS];
  template <int THREADS> struct Fetch {
    using Deal = Dealing<THREADS, ROWS, DEPTH, PIECE, ALONG_ROWS>;
    T values[Deal::TURNS][COUNT][4];
    template <class Load>
    __device__ __forceinline__ void start(Slot &slot, int batch, int tile, int step, Load load) {
      if constexpr (COPIES)
        Deal::template copy_each<LOADING, COUNT>(
            batch, tile, step, load, [&](int i, int row, int k, Piece piece) {
              const unsigned address = shared_address(slot[k][i]) + row * PIECE * sizeof(T);
              copy_some_async<PIECE * sizeof(T)>(address, piece.first, piece.count * sizeof(T));
            });
      else
        Deal::for_each(
            [&](int turn, int row, int k) { load(batch, tile, step, row, k, values[turn]); });
    }
    __device__ __forceinline__ void end(Slot &slot) {
      if constexpr (!COPIES)
        Deal::for_each([&](int turn, int row, int k) {
#pragma unroll
          for (int i = 0; i < COUNT; i++) {
            const T *own = values[turn][i];
            if constexpr (ALONG_ROWS)
              slot[k][i][row] = {{own[0], own[1], own[2], own[3]}};
            else
#pragma unroll
              for (int j = 0; j < 4; j++) slot[4 * k + j][i][row / 4].at[row % 4] = own[j];
          }
        });
    }
  };

  // A thread's OWN rows come in fours, spread evenly over the tile.
  template <int OWN> struct Share {
    T values[OWN][COUNT];
    __device__ static int row(int thread, int own) {
      return own / 4 * (4 * ROWS / OWN) + 4 * thread + own % 4;
    }
    __device__ __forceinline__ void read(const Slot &slot, int k, int thread) {
#pragma unroll
      for (int i = 0; i < COUNT * OWN / 4; i++) {
        const Four four = slot[k][i % COUNT][i / COUNT * (ROWS / OWN) + thread];
#pragma unroll
        for (int j = 0; j < 4; j++) values[i / COUNT * 4 + j][i % COUNT] = four.at[j];
      }
    }
  };
};

// The fields of Shape:
//   Left, Right                   each side, as for RegisterOperand
//   products                      how many sibling reductions there are
//   thread_rows, thread_columns   the grid of results that one thread keeps
//   step_terms, unrolled_steps    terms in a slot, and slots in a turn of the loop
//   rolled_epilogue               as for WgmmaProduct
//   sparse                        whether `depth` is a hook (batch, row tile, column tile)
//   ranged                        or else a TileRanges, and not the number of terms
//   subtotal_steps                as for Subtotals
// The hooks, besides the operands':
//   accumulate(batch, k, left[operands], right[operands], states[PRODUCTS])
//   epilogue(batch, row tile, column tile, row, four columns, states[PRODUCTS][4])
template <class Shape> struct RegisterProduct {
  using Left = RegisterOperand<typename Shape::Left, Shape().step_terms>;
  using Right = RegisterOperand<typename Shape::Right, Shape().step_terms>;
  static constexpr int PRODUCTS = Shape().products, UNROLLED = Shape().unrolled_steps;
  static constexpr int HIGH = Shape().thread_rows, WIDE = Shape().thread_columns;
  static constexpr int SUBTOTAL_STEPS = Shape().subtotal_steps;
  static constexpr bool ROLLED = Shape().rolled_epilogue, RANGED = Shape().ranged;
  static constexpr int ROWS = Left::ROWS, COLUMNS = Right::ROWS, DEPTH = Left::DEPTH;
  static constexpr int ACROSS = COLUMNS / WIDE, THREADS = ROWS / HIGH * ACROSS;
  using Rows = typename Left::template Share<HIGH>;
  using Columns = typename Right::template Share<WIDE>;
  template <class Depth> __device__ static auto terms_of(Depth depth, TileIndex tile, int *span) {
    if constexpr (RANGED) {
      depth.span(tile.batch, tile.row, tile.column, span);
      return span[0] * DEPTH;
    } else if constexpr (Shape().sparse) {
      return depth(tile.batch, tile.row, tile.column);
    } else {
      return depth;
    }
  }

  template <class Depth, class LoadLeft, class LoadRight, class State, class Accumulate,
            class Epilogue>
  __device__ __forceinline__ static void
  run(int batches, int row_tiles, int column_tiles, Depth depth, LoadLeft load_left,
      LoadRight load_right, State start, Accumulate accumulate, Epilogue epilogue) {
    struct Slot {
      typename Left::Slot left;
      typename Right::Slot right;
    };
    extern __shared__ __align__(16) char tk_slots[];
    Slot *const slots = (Slot *)tk_slots;
    const TileIndex tile = TileOrder<8>{batches, row_tiles, column_tiles}[blockIdx.x];
    int span[6] = {};
    const auto terms = terms_of(depth, tile, span);
    const int first = span[1];
    using Terms = decltype(+terms);
    const int whole_steps = terms / DEPTH, steps = whole_steps + (terms % DEPTH > 0);
    // A warp's lanes stand 4 by 8, so that its reads of shared memory take one pass each.
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int down = warp / (ACROSS / 8) * 4 + lane / 16 * 2 + lane % 2;
    const int across = warp % (ACROSS / 8) * 8 + lane / 2 % 8;
    typename Left::template Fetch<THREADS> left;
    typename Right::template Fetch<THREADS> right;
    Rows rows[2];
    Columns columns[2];
    State states[HIGH][WIDE][PRODUCTS];
#pragma unroll
    for (int i = 0; i < HIGH * WIDE * PRODUCTS; i++)
      states[i % HIGH][i / HIGH % WIDE][i / HIGH / WIDE] = start;
    // Fetching the last step again is quicker than a branch in the loop.
    auto start_fetch = [&](int step) {
      const int from = first / DEPTH + min(step, steps - 1);
      left.start(slots[step & 1].left, tile.batch, tile.row, from, load_left);
      right.start(slots[step & 1].right, tile.batch, tile.column, from, load_right);
    };
    auto end_fetch = [&](int step) {
      left.end(slots[step & 1].left), right.end(slots[step & 1].right);
      if constexpr (Left::COPIES || Right::COPIES) commit_copies(), wait_for_copies<0>();
      __syncthreads();
    };
    auto read = [&](int step, int k, int into) {
      rows[into].read(slots[step & 1].left, k, down);
      columns[into].read(slots[step & 1].right, k, across);
    };
    auto add_terms = [&](int step, int k, int from) {
#pragma unroll
      for (int j = 0; j < WIDE; j++)
#pragma unroll
        for (int turn = 0; turn < HIGH; turn++) {
          const int i = j % 2 ? HIGH - 1 - turn : turn; // back and forth, so an operand is reused
          accumulate(tile.batch, first + Terms(step) * DEPTH + k, rows[from].values[i],
                     columns[from].values[j], states[i][j]);
        }
    };
    // Takes a step that is out of range for some of the tile's results. False for any other.
    auto take_edge = [&](int step) {
      if constexpr (RANGED) {
        const int term = first + step * DEPTH;
        if (term >= max(span[2], span[4]) && term <= min(span[3], span[5]) - DEPTH) return false;
#pragma unroll 1
        for (int k = 0; k < DEPTH; k++) {
          read(step, k, 0);
#pragma unroll
          for (int j = 0; j < WIDE; j++)
#pragma unroll
            for (int i = 0; i < HIGH; i++)
              if (depth.keeps_left(tile.batch, tile.row, Rows::row(down, i), term + k) &
                  depth.keeps_right(tile.batch, tile.column, Columns::row(across, j), term + k))
                accumulate(tile.batch, term + k, rows[0].values[i], columns[0].values[j],
                           states[i][j]);
        }
        end_fetch(step + 1), read(step + 1, 0, 0);
      }
      return RANGED;
    };
    if (steps > 0) start_fetch(0), end_fetch(0);
    read(0, 0, 0);
    Subtotals<SUBTOTAL_STEPS, HIGH * WIDE * PRODUCTS> subtotals;
#pragma unroll 1
    for (int step = 0;;) {
#pragma unroll UNROLLED
      for (const int stop = subtotals.stop(step, whole_steps); step < stop; step++) {
        start_fetch(step + 1);
        if (take_edge(step)) continue;
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
          if (k == DEPTH - 1) end_fetch(step + 1);
          read(step + (k + 1) / DEPTH, (k + 1) % DEPTH, (k + 1) % 2);
          add_terms(step, k, k % 2);
        }
      }
      if (!SUBTOTAL_STEPS || step >= whole_steps) break;
      if constexpr (SUBTOTAL_STEPS) subtotals.take(states[0][0], step);
    }
#pragma unroll 1
    for (int k = 0; k < terms % DEPTH; k++) read(whole_steps, k, 0), add_terms(whole_steps, k, 0);
    if constexpr (SUBTOTAL_STEPS) subtotals.give_back(states[0][0], whole_steps);
#pragma unroll(ROLLED ? 1 : HIGH)
    for (int i = 0; i < HIGH; i++) {
      State fours[WIDE / 4][PRODUCTS][4];
      with_constant<HIGH>(i, [&](int chosen) {
#pragma unroll
        for (int j = 0; j < WIDE * PRODUCTS; j++)
          fours[j % WIDE / 4][j / WIDE][j % 4] = states[chosen][j % WIDE][j / WIDE];
      });
#pragma unroll
      for (int j = 0; j < WIDE / 4; j++)
        epilogue(tile.batch, tile.row, tile.column, Rows::row(down, i), j * ACROSS + across,
                 fours[j]);
    }
  }
};
