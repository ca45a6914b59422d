// For loops that run in one launch: quicker arithmetic, a scan of affine maps, and a grid barrier.

// One instruction, where ptxas would make two of `count + holds`.
__device__ inline int count_if(int count, bool holds) {
  asm("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p add.s32 %0, %0, 1; }" : "+r"(count) : "r"(+holds));
  return count;
}

// Divides with no care for extreme operands, and says afterwards whether it met any. If not, each
// quotient is rounded as the operator rounds it, unless it is below 2^-100.
struct QuickDivision {
  float products = 0, odd_one = 0; // a quotient that went wrong is not finite
  bool has_odd_one = false;
  unsigned least = ~0U, most = 0; // of the divisors' bits, which sm_90 compares three at a time
  __device__ void expect(float b) {
    const unsigned bits = __float_as_uint(b);
    least = bits < least ? bits : least;
    most = bits > most ? bits : most;
  }
  // A term of the sum `b` is finite if that is, so its quotient needs no watching.
  __device__ float share(float a, float b) const {
    const float rough = fast_reciprocal(b), reciprocal = fmaf(rough, fmaf(-b, rough, 1), rough);
    const float first = a * reciprocal;
    return fmaf(-fmaf(first, b, -a), reciprocal, first);
  }
  __device__ float divide(float a, float b) {
    const float quotient = share(a, b);
    if (has_odd_one) products = fmaf(odd_one, quotient, products);
    odd_one = quotient;
    has_odd_one = !has_odd_one;
    return quotient;
  }
  __device__ bool has_failed() const {
    const bool is_usual = fabsf(has_odd_one ? products + odd_one : products) < inf() &&
                          least >= __float_as_uint(0.25f) && most <= __float_as_uint(0x1p100f);
    return !is_usual;
  }
};

// Takes N numbers s to slopes * s + offsets. With DROPS, a slope of 0 leaves its term out.
template <class T, int N, bool DROPS> struct Affine {
  T slopes[N][N], offsets[N];
  __device__ static T add_term(T slope, T value, T sum) {
    return DROPS && slope == 0 ? sum : fma(slope, value, sum);
  }
  Affine() = default;
  __device__ Affine(const T (&all_slopes)[N][N], const T (&all_offsets)[N]) {
    memcpy(slopes, all_slopes, sizeof slopes);
    memcpy(offsets, all_offsets, sizeof offsets);
  }
  __device__ void apply(T (&state)[N]) const {
    T next[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
      next[i] = offsets[i];
#pragma unroll
      for (int k = 0; k < N; k++) next[i] = add_term(slopes[i][k], state[k], next[i]);
    }
    memcpy(state, next, sizeof next);
  }
  __device__ Affine after(Affine first) const {
    apply(first.offsets);
    Affine both = first;
#pragma unroll
    for (int i = 0; i < N * N; i++) {
      T sum = 0;
#pragma unroll
      for (int k = 0; k < N; k++) sum = add_term(slopes[i / N][k], first.slopes[k][i % N], sum);
      both.slopes[i / N][i % N] = sum;
    }
    return both;
  }
};

template <class T, int N, bool DROPS> __device__ Affine<T, N, DROPS> identity_map() {
  Affine<T, N, DROPS> map = {};
#pragma unroll
  for (int i = 0; i < N; i++) map.slopes[i][i] = 1;
  return map;
}

// Each of a team's THREADS has a map. Hands `take` that of each warp in turn, and gives the map of
// the earlier threads in this one. The block passes a barrier between two calls.
template <int THREADS, int BLOCK, class Map, class Take>
__device__ Map scan_warps(Map through, Take take) {
  using Row = Team<THREADS, BLOCK, 1>;
  const Row team{};
#pragma unroll
  for (int step = 1; step < Row::LANES; step *= 2) {
    const Map earlier = from_lane(through, threadIdx.x - step);
    if (team.lane >= step) through = through.after(earlier);
  }
  if constexpr (Row::WARPS == 1) {
    take(from_lane(through, threadIdx.x | (THREADS - 1)), true);
  } else {
    __shared__ Map of_warp[Row::ROWS][Row::WARPS];
    if (team.lane == Row::LANES - 1) of_warp[team.row][team.warp] = through;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < Row::WARPS; warp++) take(of_warp[team.row][warp], warp == team.warp);
  }
  return from_lane(through, threadIdx.x - 1);
}

// The threads start with one `carried` state. Leaves in `own` the state before the thread's map,
// and in `carried` that after the last.
template <int THREADS, int BLOCK, class Map, class T, int N>
__device__ void scan_affine(Map map, T (&own)[N], T (&carried)[N]) {
  const Map before = scan_warps<THREADS, BLOCK>(map, [&](const Map &warp, bool is_own) {
    if (is_own) memcpy(own, carried, sizeof own);
    warp.apply(carried);
  });
  if (threadIdx.x % (THREADS < 32 ? THREADS : 32)) before.apply(own);
}

// Puts the threads' maps after `total`, in each of them.
template <int THREADS, int BLOCK, class Map> __device__ void extend_map(Map map, Map &total) {
  scan_warps<THREADS, BLOCK>(map, [&](const Map &warp, bool) { total = warp.after(total); });
}

// Blocks take their numbers in the order in which they start, so none waits for one that has not.
__device__ inline int take_ticket(long long *counter) {
  __shared__ int ticket;
  if (threadIdx.x == 0) ticket = atomicAdd((unsigned *)counter, 1U);
  __syncthreads();
  return ticket;
}

// Posts the `total` of one segment of a part's passes on its `board`, which starts as zeros, and
// takes `carried` through the earlier segments. A post is a flag and then the map.
template <int THREADS, int BLOCK, class T, int N, bool DROPS>
__device__ void join_segments(Affine<T, N, DROPS> total, long long *board, int segment,
                              T (&carried)[N]) {
  constexpr int NUMBERS = N * (N + 1), WORDS = 1 + NUMBERS;
  const int member = threadIdx.x % THREADS, share = (segment + THREADS - 1) / THREADS;
  T numbers[NUMBERS];
  volatile long long *posts = board;
  if (member == 0) {
    memcpy(numbers, &total, sizeof numbers);
#pragma unroll
    for (int i = 0; i < NUMBERS; i++) ((volatile T *)(posts + segment * WORDS + 1))[i] = numbers[i];
    __threadfence();
    posts[segment * WORDS] = 1;
  }
  auto map = identity_map<T, N, DROPS>();
  for (int earlier = member * share; earlier < min(segment, (member + 1) * share); earlier++) {
    while (!posts[earlier * WORDS]) __nanosleep(20);
    __threadfence();
#pragma unroll
    for (int i = 0; i < NUMBERS; i++) numbers[i] = ((volatile T *)(posts + earlier * WORDS + 1))[i];
    memcpy(&total, numbers, sizeof numbers);
    map = total.after(map);
  }
  __syncthreads();
  T own[N];
  scan_affine<THREADS, BLOCK>(map, own, carried);
}

// The blocks that run at the same time, and so can wait for each other.
struct Grid {
  unsigned *arrivals;
  int block, blocks;
  unsigned awaited;
  __device__ bool has_joined() const { return block >= 0; }
  __device__ long long member() const { return block * blockDim.x + threadIdx.x; }
  __device__ long long others() const { return blocks * blockDim.x - 1; }
  __device__ void wait() {
    awaited += blocks;
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(arrivals, 1U);
      while (int(*(volatile unsigned *)arrivals - awaited) < 0) __nanosleep(20);
      __threadfence();
    }
    __syncthreads();
  }
};

// Nothing promises that all the blocks fit on the GPU at once. So each signs the `roll`, which
// starts as zeros, and the first soon closes it. A block that comes later takes no part.
__device__ inline Grid join_grid(long long *roll) {
  constexpr unsigned CLOSED = 1U << 31;
  constexpr int PATIENCE = 64;
  unsigned *signed_up = (unsigned *)roll, *count = signed_up + 1;
  __shared__ int block, blocks;
  if (threadIdx.x == 0) {
    block = atomicAdd(signed_up, 1U);
    for (int i = 0; !block && i < PATIENCE && atomicAdd(signed_up, 0U) < gridDim.x; i++)
      __nanosleep(100);
    if (!block) atomicAdd(count, atomicOr(signed_up, CLOSED));
    while (!(blocks = atomicAdd(count, 0U))) __nanosleep(20);
  }
  __syncthreads();
  return {count + 1, block, blocks, 0};
}
