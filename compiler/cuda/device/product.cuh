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
