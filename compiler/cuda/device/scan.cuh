// Running sums, products, maxima and minima. The order is fixed, so floats repeat.

// A tile is SLOTS stretches of the row, in each of which a thread holds N neighbours. Gives the
// whole tile's total, and in `before` what comes ahead of the thread's share of each stretch.
template <int THREADS, int BLOCK, int STRIDE, class T, int SLOTS, int N, class Op>
__device__ T scan_threads(const T (&terms)[SLOTS][N], T (&before)[SLOTS], T identity, Op op) {
  using Row = Team<THREADS, BLOCK, STRIDE>;
  const Row team;
  T through[SLOTS], total = identity;
#pragma unroll
  for (int s = 0; s < SLOTS; s++) {
    through[s] = terms[s][0];
#pragma unroll
    for (int i = 1; i < N; i++) through[s] = op(through[s], terms[s][i]);
#pragma unroll
    for (int step = 1; step < Row::LANES; step *= 2) {
      const T earlier = from_lane(through[s], threadIdx.x - step * STRIDE);
      if (team.lane >= step) through[s] = op(earlier, through[s]);
    }
    before[s] = Row::LANES > 1 ? from_lane(through[s], threadIdx.x - STRIDE) : identity;
    if (team.lane == 0) before[s] = identity;
  }
  if constexpr (Row::WARPS == 1) {
    const int last = threadIdx.x + (Row::LANES - 1 - team.lane) * STRIDE;
#pragma unroll
    for (int s = 0; s < SLOTS; s++) {
      before[s] = op(total, before[s]);
      total = op(total, Row::LANES > 1 ? from_lane(through[s], last) : through[s]);
    }
  } else {
    __shared__ T of_warp[SLOTS][Row::WARPS][Row::ROWS];
    __syncthreads();
#pragma unroll
    for (int s = 0; s < SLOTS; s++)
      if (team.lane == Row::LANES - 1) of_warp[s][team.warp][team.row] = through[s];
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
// on. A block waits only for what earlier ones post, which the GPU has already started.
template <class T> struct TileSums {
  static constexpr int LEVELS = 7;
  long long *zeroed;
  int tile, tiles;
  __device__ Mailbox<T> &mailbox(int level, int number) const {
    for (int lower = 0; lower < level; lower++) number += tiles >> 5 * lower;
    return ((Mailbox<T> *)zeroed)[number];
  }
  // A warp combines the members that come before the tile's own in its group of one level.
  template <class Op> __device__ T gather(int level, T identity, Op op) const {
    const int own = tile >> 5 * level, lane = threadIdx.x % 32;
    return reduce_lanes<32>(
        lane < own % 32 ? mailbox(level, own / 32 * 32 + lane).await() : identity, op);
  }
};

// Posts a tile's total, and that of each group which it ends.
template <int THREADS, class T, int SLOTS, int N, class Op>
__device__ void post_total(const T (&terms)[SLOTS][N], long long *zeroed, int tile, int tiles,
                           typename Same<T>::Type identity, Op op) {
  const TileSums<T> sums = {zeroed, tile, tiles};
  T total = identity;
#pragma unroll
  for (int i = 0; i < SLOTS * N; i++) total = op(total, terms[i / N][i % N]);
  total = reduce<THREADS>(total, op);
  for (int level = 0; threadIdx.x < 32; level++) {
    if (threadIdx.x == 0) sums.mailbox(level, tile >> 5 * level).post(total);
    if ((tile >> 5 * level) % 32 != 31) break;
    total = op(sums.gather(level, identity, op), total);
  }
}

// As scan, going on from the posted totals. It waits for the tile's own as well, since the results
// may overwrite its terms.
template <int THREADS, class T, int SLOTS, int N, class Op>
__device__ void scan_across_blocks(T (&terms)[SLOTS][N], long long *zeroed, int tile, int tiles,
                                   typename Same<T>::Type identity, Op op, bool exclusive) {
  constexpr int LEVELS = TileSums<T>::LEVELS;
  static_assert(THREADS > 32 * LEVELS);
  __shared__ T of_level[LEVELS];
  const TileSums<T> sums = {zeroed, tile, tiles};
  const int warp = threadIdx.x / 32;
  T before[SLOTS], carry = identity;
  if (warp == LEVELS) sums.mailbox(0, tile).await();
  const T earlier = warp < LEVELS ? sums.gather(warp, identity, op) : identity;
  scan_threads<THREADS, THREADS, 1>(terms, before, identity, op);
  if (warp < LEVELS && threadIdx.x % 32 == 0) of_level[warp] = earlier;
  __syncthreads();
#pragma unroll
  for (int level = LEVELS - 1; level >= 0; level--) carry = op(carry, of_level[level]);
  scan_own_terms(terms, before, carry, op, exclusive);
}
