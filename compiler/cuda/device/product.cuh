// What the skeletons of contractions share. A tile of results belongs to one batch, and its sums
// are worked out in steps along the reduced axis.

// Hooks name the types of their arrays, since NVRTC refuses a lambda with an `auto` parameter.
template <class T, int COUNT> using Lanes = T[COUNT];

struct TilePlace {
  int batch, row, column; // the last two count tiles
};

// Tiles are numbered down bands of BAND rows, so that those at work together share their operands
// in the L2 cache.
template <int BAND> struct TileOrder {
  int batches, rows, columns;
  __device__ int count() const { return batches * rows * columns; }
  __device__ TilePlace operator[](unsigned number) const {
    const unsigned in_batch = number % (rows * columns), top = in_batch / (BAND * columns) * BAND;
    const unsigned in_band = in_batch - top * columns, height = min(BAND, int(rows - top));
    return {int(number / (rows * columns)), int(top + in_band % height), int(in_band / height)};
  }
};

// Calls `use` with a `chosen` that is known when it is compiled, so that it can index registers.
template <int COUNT, class Use> __device__ __forceinline__ void with_constant(int chosen, Use use) {
#pragma unroll
  for (int i = 0; i < COUNT; i++)
    if (i == chosen) use(i);
}

// Where a run of an operand's elements lies. What follows its first `count` elements is 0.
struct Piece {
  const void *first;
  int count;
  Piece() = default;
  __device__ Piece(const void *first, int count) : first(first), count(count) {}
};

// Deals ROWS x DEPTH elements to the threads, in pieces of LENGTH along K or along the rows. Calls
// `use(turn, row, k)`, counting in pieces along that axis.
template <int THREADS, int ROWS, int DEPTH, int LENGTH, bool ALONG_ROWS, class Use>
__device__ __forceinline__ void for_each_piece(Use use) {
  constexpr int PIECES = ROWS * DEPTH / LENGTH, SPAN = (ALONG_ROWS ? ROWS : DEPTH) / LENGTH;
  const int own_near = threadIdx.x % SPAN, own_far = threadIdx.x / SPAN;
#pragma unroll
  for (int first = 0; first < PIECES; first += THREADS) {
    const int near = own_near + first % SPAN, far = own_far + first / SPAN;
    if (PIECES % THREADS == 0 || first + threadIdx.x < PIECES)
      use(first / THREADS, ALONG_ROWS ? near : far, ALONG_ROWS ? far : near);
  }
}
