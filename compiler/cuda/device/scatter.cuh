// Updates that several threads may make to one element.

template <class T> __device__ auto unsigned_like(T) {
  if constexpr (sizeof(T) == 4)
    return 0U;
  else
    return 0ULL;
}

template <class T> __device__ auto signed_like(T) {
  if constexpr (sizeof(T) == 4)
    return 0;
  else
    return 0LL;
}

template <class T, class Op> __device__ void atomic(T *at, typename Same<T>::Type value, Op op) {
  using Bits = decltype(unsigned_like(value));
  constexpr bool IS_INTEGER = T(0.5) == 0;
  if constexpr (is_a<Op, Sum> && IS_INTEGER) {
    atomicAdd((Bits *)at, Bits(value));
  } else if constexpr (is_a<Op, Sum>) {
    atomicAdd(at, value);
  } else if constexpr (IS_INTEGER) {
    is_a<Op, Max> ? atomicMax(at, value) : atomicMin(at, value);
  } else {
    // Floats are ordered as their patterns are, and the other way if negative. A NaN is given the
    // pattern that wins, but one that is there already may have any.
    using Signed = decltype(signed_like(value));
    constexpr bool RISES = is_a<Op, Max>;
    const T held = *(volatile T *)at, next = op(held, value);
    Bits old, bits;
    memcpy(&old, &held, sizeof(T)), memcpy(&bits, &next, sizeof(T));
    if (bits == old || held != held) return;
    if (next != next) bits = ~Bits(0) >> int(RISES);
    if (Signed(bits) >= 0)
      RISES ? atomicMax((Signed *)at, Signed(bits)) : atomicMin((Signed *)at, Signed(bits));
    else
      RISES ? atomicMin((Bits *)at, bits) : atomicMax((Bits *)at, bits);
  }
}

template <class T, class Op>
__device__ void atomic_at(T *cells, int at, typename Same<T>::Type value, Op op) {
  atomic(cells + at, value, op);
}

// Gathers the values of a warp's lanes that have the same place into the first of them, and says
// whether this is one. Matching all pairs is slow, so it is tried only if two neighbours meet.
template <class T, class Op> __device__ bool leads_its_place(const T *at, T &value, Op op) {
  const unsigned long long place = (unsigned long long)at;
  const unsigned active = __activemask(), lane = threadIdx.x % 32;
  const unsigned neighbour = active >> (lane ^ 1) & 1 ? lane ^ 1 : lane;
  const bool meets = __shfl_sync(active, unsigned(place), neighbour) == unsigned(place);
  if (!__any_sync(active, meets && neighbour != lane)) return true;
  const unsigned peers = __match_any_sync(active, place), earlier = peers & ((1U << lane) - 1);
  // Each step adds the next peer that is left, and then drops every second one.
  unsigned later = peers & (~1U << lane);
  for (unsigned rank = __popc(earlier); __any_sync(active, later != 0); rank /= 2) {
    const T next = __shfl_sync(active, value, later ? __ffs(later) - 1 : lane);
    if (later) value = op(value, next);
    later &= __ballot_sync(active, rank % 2 == 0);
  }
  return !earlier;
}

template <class T, class Op>
__device__ void combined_atomic(T *at, typename Same<T>::Type value, Op op) {
  if (leads_its_place(at, value, op)) atomic(at, value, op);
}

__device__ inline void atomic_add_four(float *at, const float *values) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 // it has no red.v4
  for (int i = 0; i < 4; i++) atomicAdd(at + i, values[i]);
#else
  asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(at), "f"(values[0]),
               "f"(values[1]), "f"(values[2]), "f"(values[3]));
#endif
}

template <int N, int ALIGNMENT = 16>
__device__ void atomic_add(float *run, const float (&values)[N]) {
  constexpr int STEP = ALIGNMENT == 16 && N % 4 == 0 ? 4 : 1;
#pragma unroll
  for (int i = 0; i < N; i += STEP) {
    if constexpr (STEP == 4)
      atomic_add_four(run + i, values + i);
    else
      atomicAdd(run + i, values[i]);
  }
}

template <int N, int ALIGNMENT = 16, class From, class To>
__device__ void atomic_add_part(float *run, const float (&values)[N], From from, To to) {
  if (from <= 0 && to >= N) return atomic_add<N, ALIGNMENT>(run, values);
#pragma unroll
  for (int i = 0; i < N; i++)
    if (from <= i && i < to) atomicAdd(run + i, values[i]);
}

// In dynamic shared memory, `offset` bytes from its start.
template <class T> __device__ T *dynamic_array(int offset) {
  extern __shared__ __align__(16) char tk_arrays[];
  return (T *)(tk_arrays + offset);
}

// A block's private COPIES of a target, in dynamic shared memory. Neighbouring lanes use different
// ones, and so different banks. Where one copy is too large, SLICES neighbouring blocks see the
// same updates, and the target's runs of 32 elements are dealt out among them.
template <class T, int SIZE, int COPIES, int SLICES, class Op> struct Tally {
  static constexpr int CELLS = (SIZE + 32 * SLICES - 1) / (32 * SLICES) * 32;
  T *target, *cells, identity;
  __device__ Tally(T *target, int offset, T identity)
      : target(target), cells(dynamic_array<T>(offset)), identity(identity) {
    for (int i = threadIdx.x; i < CELLS * COPIES; i += blockDim.x) cells[i] = identity;
    __syncthreads();
  }
  template <bool COMBINES = false> __device__ void add(unsigned at, T value) const {
    if (at / 32 % SLICES != blockIdx.x % SLICES) return;
    const unsigned own = SLICES == 1 ? at : at / (32 * SLICES) * 32 + at % 32;
    T *cell = cells + own * COPIES + threadIdx.x % COPIES;
    if (!COMBINES || leads_its_place(cell, value, Op())) atomic(cell, value, Op());
  }
  __device__ void flush() const {
    __syncthreads();
    for (int own = threadIdx.x; own < CELLS; own += blockDim.x) {
      T total = identity;
      for (int i = 0; i < COPIES; i++)
        total = Op()(total, cells[own * COPIES + (own + i) % COPIES]);
      const int at = (own / 32 * SLICES + blockIdx.x % SLICES) * 32 + own % 32;
      if (total != identity) atomic(target + at, total, Op());
    }
  }
};

// For a target too large to copy: a block keeps 2^BITS of its elements, each the first that came to
// its cell. The commonest tend to come first, and they are the ones that would queue in L2.
template <class T, int BITS, class Op> struct HashedTally {
  static constexpr unsigned CELLS = 1 << BITS, FREE = ~0U;
  T *target, *cells, identity;
  unsigned *places;
  __device__ HashedTally(T *target, int offset, T identity)
      : target(target), cells(dynamic_array<T>(offset)), identity(identity),
        places((unsigned *)(cells + CELLS)) {
    for (int i = threadIdx.x; i < CELLS; i += blockDim.x) cells[i] = identity, places[i] = FREE;
    __syncthreads();
  }
  template <bool COMBINES = false> __device__ void add(unsigned at, T value) const {
    if (COMBINES && !leads_its_place(target + at, value, Op())) return;
    const unsigned cell = at * 0x9e3779b9U >> (32 - BITS);
    unsigned held = *(volatile unsigned *)&places[cell];
    if (held == FREE) held = atomicCAS(&places[cell], FREE, at);
    if (held == FREE || held == at)
      atomic(&cells[cell], value, Op());
    else
      atomic(target + at, value, Op());
  }
  __device__ void flush() const {
    __syncthreads();
    for (int i = threadIdx.x; i < CELLS; i += blockDim.x)
      if (places[i] != FREE) atomic(target + places[i], cells[i], Op());
  }
};

// Leaves the number of a bounds error, if there is one, for the host to find.
__device__ inline void report(int *bounds_error, unsigned number) {
  if (number) *bounds_error = number;
}
