// Running sums, products, maxima and minima. The order is fixed, so floats repeat.

// A tile is SLOTS stretches of the row, in each of which a thread holds N neighbours. Gives the
// whole tile's total, and in `before` what comes ahead of the thread's share of each stretch.
template <int THREADS, int BLOCK, int STRIDE, class T, int SLOTS, int N, class Op>
__device__ T scan_threads(const T (&terms)[SLOTS][N], T (&before)[SLOTS], T identity, Op op) {
  using Row = Team<THREADS, BLOCK, STRIDE>;
  const Row team{};
  __shared__ T of_warp[SLOTS][Row::WARPS][Row::WARPS > 1 ? Row::ROWS : 1];
  T total = identity;
  if constexpr (Row::WARPS > 1) __syncthreads();
#pragma unroll
  for (int s = 0; s < SLOTS; s++) {
    T through = terms[s][0];
#pragma unroll
    for (int i = 1; i < N; i++) through = op(through, terms[s][i]);
#pragma unroll
    for (int step = 1; step < Row::LANES; step *= 2) {
      const T earlier = from_lane(through, threadIdx.x - step * STRIDE);
      if (team.lane >= step) through = op(earlier, through);
    }
    before[s] = Row::LANES > 1 ? from_lane(through, threadIdx.x - STRIDE) : identity;
    if (team.lane == 0) before[s] = identity;
    if constexpr (Row::WARPS == 1) {
      const int last = threadIdx.x + (Row::LANES - 1 - team.lane) * STRIDE;
      before[s] = op(total, before[s]);
      total = op(total, Row::LANES > 1 ? from_lane(through, last) : through);
    } else if (team.lane == Row::LANES - 1) {
      of_warp[s][team.warp][team.row] = through;
    }
  }
  if constexpr (Row::WARPS > 1) {
    __syncthreads();
#pragma unroll
    for (int s = 0; s < SLOTS; s++) {
      T earlier = total;
#pragma unroll
      for (int warp = 0; warp < Row::WARPS; warp++) {
        if (warp == team.warp) earlier = total;
        total = op(total, of_warp[s][warp][team.row]);
      }
      before[s] = op(earlier, before[s]);
    }
  }
  return total;
}

template <class T, int SLOTS, int N, class Op>
__device__ void scan_own_terms(T (&terms)[SLOTS][N], const T (&before)[SLOTS], T carry, Op op,
                               bool exclusive) {
#pragma unroll
  for (int s = 0; s < SLOTS; s++) {
    T running = before[s];
#pragma unroll
    for (int i = 0; i < N; i++) {
      const T next = op(running, terms[s][i]);
      terms[s][i] = op(carry, exclusive ? running : next);
      running = next;
    }
  }
}

// Replaces a tile's terms with their running values, which go on from `carry`.
template <int THREADS, int BLOCK = THREADS, int STRIDE = 1, class T, int SLOTS, int N, class Op>
__device__ void scan(T (&terms)[SLOTS][N], T &carry, typename Same<T>::Type identity, Op op,
                     bool exclusive) {
  T before[SLOTS];
  const T total = scan_threads<THREADS, BLOCK, STRIDE>(terms, before, identity, op);
  scan_own_terms(terms, before, carry, op, exclusive);
  carry = op(carry, total);
}

// A value that one block leaves for others in zeroed memory. Each word says that it is there.
template <class T> struct Mailbox {
  static constexpr int WORDS = (sizeof(T) + 3) / 4;
  volatile unsigned long long words[WORDS];
  __device__ void post(T value) {
    unsigned halves[WORDS] = {};
    memcpy(halves, &value, sizeof(T));
    for (int i = 0; i < WORDS; i++) words[i] = 1ULL << 32 | halves[i];
  }
  __device__ T await() const {
    unsigned halves[WORDS];
    for (int i = 0; i < WORDS; i++) {
      unsigned long long word;
      while (!(word = words[i])) __nanosleep(40);
      halves[i] = word;
    }
    T value;
    memcpy(&value, halves, sizeof(T));
    return value;
  }
};

// Where a row's tiles leave their totals. So do groups of 32 tiles, groups of 32 of those, and so
// on.
template <class T> struct TileSums {
  long long *zeroed;
  int tiles;
  __device__ Mailbox<T> &at(int level, int number) const {
    for (int lower = 0; lower < level; lower++) number += tiles >> 5 * lower;
    return ((Mailbox<T> *)zeroed)[number];
  }
};

// Posts a tile's total, and that of each group which it ends.
template <int THREADS, class T, int SLOTS, int N, class Op>
__device__ void post_total(const T (&terms)[SLOTS][N], long long *zeroed, int tile, int tiles,
                           typename Same<T>::Type total, Op op) {
  const TileSums<T> sums = {zeroed, tiles};
  const int thread = threadIdx.x;
#pragma unroll
  for (int i = 0; i < SLOTS * N; i++) total = op(total, terms[i / N][i % N]);
  total = reduce<THREADS>(total, op);
  for (int level = 0, own = tile; thread < 32; level++, own /= 32) {
    if (thread == 0) sums.at(level, own).post(total);
    if (own % 32 != 31) break;
    total = reduce_lanes<32>(thread < 31 ? sums.at(level, own - 31 + thread).await() : total, op);
  }
}

// As scan, going on from the posted totals. A block waits only for earlier ones, which the GPU has
// already started. A group's total comes late, so it is used only for tiles that are long past.
template <int THREADS, class T, int SLOTS, int N, class Op>
__device__ void scan_across_blocks(T (&terms)[SLOTS][N], long long *zeroed, int tile, int tiles,
                                   typename Same<T>::Type identity, Op op, bool exclusive) {
  static_assert(THREADS >= 64);
  const TileSums<T> sums = {zeroed, tiles};
  const int thread = threadIdx.x;
  T before[SLOTS], carry = identity;
  scan_threads<THREADS, THREADS, 1>(terms, before, identity, op);
  const int recent = max(tile / 32 - (THREADS / 32 - 1), 0) * 32;
  for (int level = 1, end = recent / 32; end; level++) {
    const int first = max(end / 32 - 1, 0) * 32, own = first + (thread + 64 * level) % THREADS;
    if (own < end) carry = op(carry, sums.at(level, own).await());
    end = first / 32;
  }
  // The tile's own total shows that its terms, which the results may overwrite, have been read.
  const T near = recent + thread <= tile ? sums.at(0, recent + thread).await() : identity;
  if (recent + thread < tile) carry = op(carry, near);
  scan_own_terms(terms, before, reduce<THREADS>(carry, op), op, exclusive);
}
