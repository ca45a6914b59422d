// Made by tkc. It needs no header. Compile it with -std=c++17 --fmad=false.

namespace tk {

// Rounds to nearest even. `low` takes the low 16 bits.
__device__ inline unsigned bf16_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
#else
  auto rounded = [](float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
#endif
}

struct bf16 {
  unsigned short bits;
  bf16() = default;
  __device__ explicit bf16(float value) : bits(pair(value, 0)) {}
  __device__ explicit operator float() const { return low(bits); }
  __device__ static unsigned pair(float low, float high) { return bf16_pair(low, high); }
  __device__ static float low(unsigned pair) { return __uint_as_float(pair << 16); }
  __device__ static float high(unsigned pair) { return __uint_as_float(pair & 0xffff0000); }
};

template <class A, class B> constexpr bool is_a = false;
template <class A> constexpr bool is_a<A, A> = true;

template <class T> __device__ T wrap_add(T a, T b) { return (unsigned long long)a + b; }

// N elements, kept in registers as they lie in memory.
template <class T, int N> struct Pack {
  static constexpr int SIZE = sizeof(T), BYTES = N * SIZE;
  unsigned words[(BYTES + 3) / 4];
  __device__ auto operator[](int i) const {
    const unsigned word = words[i * SIZE / 4];
    if constexpr (__is_class(T)) {
      return i % 2 ? T::high(word) : T::low(word);
    } else if constexpr (SIZE < 4) {
      const T narrow = word >> i * SIZE % 4 * 8 & ((1 << 8 * SIZE) - 1);
      if constexpr (is_a<T, bool>)
        return narrow;
      else
        return int(narrow);
    } else {
      T value;
      memcpy(&value, &words[i * SIZE / 4], SIZE);
      return value;
    }
  }
};

// What one access of BYTES moves.
template <int BYTES> __device__ auto access_type() {
  if constexpr (BYTES == 16)
    return uint4();
  else if constexpr (BYTES == 8)
    return uint2();
  else if constexpr (BYTES == 4)
    return 0U;
  else if constexpr (BYTES == 2)
    return (unsigned short)0;
  else
    return (unsigned char)0;
}

// Reads bytes `at` to `at + WIDTH` of a run into its words, which start as 0.
template <int WIDTH> __device__ void read_bytes(unsigned *words, const void *run, int at) {
  const auto piece = ((const decltype(access_type<WIDTH>()) *)run)[at / WIDTH];
  if constexpr (WIDTH < 4)
    words[at / 4] |= unsigned(piece) << at % 4 * 8;
  else
    memcpy(words + at / 4, &piece, WIDTH);
}

template <int WIDTH> __device__ void write_bytes(const unsigned *words, void *run, int at) {
  decltype(access_type<WIDTH>()) piece;
  if constexpr (WIDTH < 4)
    piece = words[at / 4] >> at % 4 * 8;
  else
    memcpy(&piece, words + at / 4, WIDTH);
  ((decltype(piece) *)run)[at / WIDTH] = piece;
}

__device__ constexpr int widest_access(int bytes, int alignment) {
  return (bytes | alignment) & -(bytes | alignment);
}

template <int N, int ALIGNMENT = 16, class T> __device__ Pack<T, N> load(const T *run) {
  constexpr int BYTES = N * sizeof(T), WIDTH = widest_access(BYTES, ALIGNMENT);
  Pack<T, N> pack = {};
#pragma unroll
  for (int at = 0; at < BYTES; at += WIDTH) read_bytes<WIDTH>(pack.words, run, at);
  return pack;
}

template <class T, int N, class Value> __device__ Pack<T, N> to_pack(const Value (&values)[N]) {
  constexpr int SIZE = sizeof(T);
  Pack<T, N> pack = {};
#pragma unroll
  for (int i = 0; i < N; i++) {
    if constexpr (__is_class(T)) {
      if (i % 2 == 0) pack.words[i / 2] = T::pair(values[i], values[i + (i + 1 < N)]);
    } else if constexpr (SIZE < 4) {
      pack.words[i * SIZE / 4] |= (values[i] & ((1U << 8 * SIZE) - 1)) << i * SIZE % 4 * 8;
    } else {
      memcpy(&pack.words[i * SIZE / 4], &values[i], SIZE);
    }
  }
  return pack;
}

template <int N, int ALIGNMENT = 16, class T, class Value>
__device__ void store(T *run, const Value (&values)[N]) {
  constexpr int BYTES = N * sizeof(T), WIDTH = widest_access(BYTES, ALIGNMENT);
  const Pack<T, N> pack = to_pack<T>(values);
#pragma unroll
  for (int at = 0; at < BYTES; at += WIDTH) write_bytes<WIDTH>(pack.words, run, at);
}

// Touches only the elements from `from` to below `to`.
template <int N, int ALIGNMENT = 16, class T, class Value, class From, class To>
__device__ void store_part(T *run, const Value (&values)[N], From from, To to) {
  if (from <= 0 && to >= N) return store<N, ALIGNMENT>(run, values);
#pragma unroll
  for (int i = 0; i < N; i++)
    if (from <= i && i < to) run[i] = T(values[i]);
}

// Whether the whole warp is here, and each odd lane's BYTES follow those of the lane before.
template <int BYTES> __device__ bool runs_pair_up(const void *run) {
  if (__activemask() != ~0U) return false;
  const unsigned long long pair = (unsigned long long)run - threadIdx.x % 2 * BYTES;
  return __all_sync(~0U, pair == __shfl_xor_sync(~0U, pair, 1));
}

// Half a sector is slow to write, so two lanes swap vectors until each store fills whole ones.
template <int VECTORS> __device__ void store_in_pairs(const unsigned *words, char *run) {
  const bool odd = threadIdx.x % 2;
  unsigned swapped[VECTORS / 2][4], piece[4];
#pragma unroll
  for (int i = 0; i < VECTORS / 2 * 4; i++) {
    const int at = i / 4 * 8 + i % 4;
    swapped[i / 4][i % 4] =
        __shfl_xor_sync(~0U, odd ? words[at + VECTORS % 2 * 4] : words[at + 4], 1);
  }
#pragma unroll
  for (int i = 0; i < VECTORS; i++) {
#pragma unroll
    for (int w = 0; w < 4; w++) {
      const unsigned low = 2 * i < VECTORS ? words[8 * i + w] : swapped[i - (VECTORS + 1) / 2][w];
      const unsigned high =
          2 * i + 1 < VECTORS ? swapped[i][w] : words[(2 * i + 1 - VECTORS) * 4 + w];
      piece[w] = odd ? high : low;
    }
    write_bytes<16>(piece, run + 16 * (2 * i + odd * (1 - VECTORS)), 0);
  }
}

// The same, for a run of several aligned vectors.
template <int N, class T, class Value, class From, class To>
__device__ void store_long(T *run, const Value (&values)[N], From from, To to) {
  if (from <= 0 && to >= N && runs_pair_up<N * sizeof(T)>(run))
    return store_in_pairs<N * sizeof(T) / 16>(to_pack<T>(values).words, (char *)run);
  store_part<N>(run, values, from, to);
}

struct Sum {
  template <class T> __device__ T operator()(T a, T b) const {
    if constexpr (T(0.5) == 0)
      return wrap_add(a, b);
    else
      return a + b;
  }
};

// The value that another lane of the warp holds.
template <class T> __device__ T from_lane(T value, int lane) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned &word : words) word = __shfl_sync(~0U, word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
}

// Combines COUNT lanes that lie STRIDE apart, leaving the result in each.
template <int COUNT, int STRIDE = 1, class T, class Op> __device__ T reduce_lanes(T value, Op op) {
#pragma unroll
  for (int flip = STRIDE; flip < COUNT * STRIDE; flip *= 2)
    value = op(value, from_lane(value, threadIdx.x ^ flip));
  return value;
}

// The THREADS of a block that share a row lie STRIDE apart, LANES of them in each of WARPS warps.
template <int THREADS, int BLOCK, int STRIDE> struct Team {
  static constexpr int FIT = STRIDE < 32 ? 32 / STRIDE : 1, LANES = THREADS < FIT ? THREADS : FIT;
  static constexpr int WARPS = THREADS / LANES, ROWS = BLOCK / THREADS;
  const int member = threadIdx.x / STRIDE % THREADS, lane = member % LANES, warp = member / LANES;
  const int row = ROWS == 1 ? 0 : STRIDE > 1 ? threadIdx.x % STRIDE : threadIdx.x / THREADS;
};

// Combines the values of a row's threads, leaving the result in each.
template <int THREADS, int BLOCK = THREADS, int STRIDE = 1, class T, class Op>
__device__ T reduce(T value, Op op) {
  using Row = Team<THREADS, BLOCK, STRIDE>;
  value = reduce_lanes<Row::LANES, STRIDE>(value, op);
  if constexpr (Row::WARPS > 1) {
    __shared__ T of_warp[Row::WARPS][Row::ROWS];
    const Row team;
    __syncthreads();
    if (team.lane == 0) of_warp[team.warp][team.row] = value;
    __syncthreads();
    constexpr int POWER = Row::WARPS & -Row::WARPS;
    constexpr int SHARERS = Row::WARPS < 8 ? 1 : POWER < Row::LANES ? POWER : Row::LANES;
    value = of_warp[team.lane % SHARERS][team.row];
#pragma unroll
    for (int warp = SHARERS; warp < Row::WARPS; warp += SHARERS)
      value = op(value, of_warp[warp + team.lane % SHARERS][team.row]);
    value = reduce_lanes<SHARERS, STRIDE>(value, op);
  }
  return value;
}

} // namespace tk

// column_sum, launch 1 of 2: column, 8 threads to a row, 32 points to a thread in vectors of 8.
// Launch 1024 blocks of 256 threads.
extern "C" __global__ void __launch_bounds__(256) tk_column_sum_k0(
    const tk::bf16 *__restrict__ x, // [65536, 1024], aligned to 16 bytes
    float *__restrict__ partial_sum // scratch [256, 1024], aligned to 16 bytes
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int partn_vector = block * 32 + thread % 32;

  // Reduce the row: sum.
  float sum[8];
  #pragma unroll
  for (int u = 0; u < 8; u++)
    sum[u] = 0.0f;
  for (int step = 0; step < 8; step++) {
    tk::Pack<tk::bf16, 8> x_in[4];
    #pragma unroll
    for (int s = 0; s < 4; s++) {
      const int part = step * 32 + s * 8 + thread / 32;
      x_in[s] = tk::load<8>(x + (partn_vector / 128 * 262144 + part * 1024 + partn_vector % 128 * 8));
    }
    #pragma unroll
    for (int s = 0; s < 4; s++) {
      #pragma unroll
      for (int u = 0; u < 8; u++)
        sum[u] += x_in[s][u];
    }
  }
  #pragma unroll
  for (int u = 0; u < 8; u++)
    sum[u] = tk::reduce<8, 256, 32>(sum[u], tk::Sum());

  // Store partial_sum.
  if (thread / 32 == 0) {
    float partial_sum_out[8];
    #pragma unroll
    for (int u = 0; u < 8; u++)
      partial_sum_out[u] = sum[u];
    tk::store_long<8>(partial_sum + partn_vector * 8, partial_sum_out, 0, 8);
  }
}

// column_sum, launch 2 of 2: column, 16 threads to a row, 16 points to a thread, held in registers.
// Launch 64 blocks of 256 threads.
extern "C" __global__ void __launch_bounds__(256) tk_column_sum_k1(
    float *__restrict__ s, // [1024], aligned to 16 bytes
    const float *__restrict__ partial_sum // scratch [256, 1024], aligned to 16 bytes
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int n = block * 16 + thread % 16;

  // Reduce the row: sum.
  float sum = 0.0f;
  float partial_sum_in[16];
  #pragma unroll
  for (int s2 = 0; s2 < 16; s2++) {
    const int part = s2 * 16 + thread / 16;
    partial_sum_in[s2] = partial_sum[part * 1024 + n];
  }
  #pragma unroll
  for (int s2 = 0; s2 < 16; s2++)
    sum += partial_sum_in[s2];
  sum = tk::reduce<16, 256, 16>(sum, tk::Sum());

  // Store s.
  if (thread / 16 == 0)
    s[n] = sum;
}
