// Updates that several threads may make to one element.

template <class T> __device__ auto unsigned_like(T) {
  if constexpr (sizeof(T) == 4)
    return 0U;
  else
    return 0ULL;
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
    for (Bits seen = *(volatile Bits *)at, old = ~seen, next; seen != old;) {
      T held;
      memcpy(&held, &(old = seen), sizeof(T));
      held = op(held, value);
      memcpy(&next, &held, sizeof(T));
      if (next != old) seen = atomicCAS((Bits *)at, old, next);
    }
  }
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

// A block's private COPIES of a small target. Neighbouring lanes use different ones, and so
// different banks.
template <class T, int SIZE, int COPIES, class Op> struct Tally {
  T cells[SIZE * COPIES];
  __device__ void clear(T identity) {
    for (int i = threadIdx.x; i < SIZE * COPIES; i += blockDim.x) cells[i] = identity;
    __syncthreads();
  }
  __device__ void add(int at, T value) {
    atomic(&cells[at * COPIES + threadIdx.x % COPIES], value, Op());
  }
  __device__ void flush(T *target, T identity) {
    __syncthreads();
    for (int at = threadIdx.x; at < SIZE; at += blockDim.x) {
      T total = identity;
      for (int i = 0; i < COPIES; i++) total = Op()(total, cells[at * COPIES + (at + i) % COPIES]);
      if (total != identity) atomic(target + at, total, Op());
    }
  }
};

// Leaves the number of a bounds error, if there is one, for the host to find.
__device__ inline void report(int *bounds_error, unsigned number) {
  if (number) *bounds_error = number;
}
