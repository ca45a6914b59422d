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

// Leaves the number of a bounds error, if there is one, for the host to find.
__device__ inline void report(int *bounds_error, unsigned number) {
  if (number) *bounds_error = number;
}

} // namespace tk

// embedding: map, 8 points to a thread in vectors of 8.
// Launch 512 blocks of 128 threads.
extern "C" __global__ void __launch_bounds__(128) tk_embedding_k0(
    const tk::bf16 *__restrict__ table, // [50000, 1024], aligned to 16 bytes
    const int *__restrict__ ids, // [512], aligned to 16 bytes
    tk::bf16 *__restrict__ y, // [512, 1024], aligned to 16 bytes
    int *bounds_error // left alone unless there is one
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  const int td_vector = block * 128 + thread;
  int ids_in;
  tk::Pack<tk::bf16, 8> table_in = {};
  ids_in = ids[td_vector / 128];
  if (0 <= ids_in && ids_in < 50000)
    table_in = tk::load<8>(table + (ids_in * 1024LL + td_vector % 128 * 8));
  float y_out[8];
  #pragma unroll
  for (int u = 0; u < 8; u++) {
    y_out[u] = table_in[u];
    tk::report(bounds_error, ids_in >= 0 && ids_in < 50000 ? 0u : 1u);
  }
  tk::store<8>(y + td_vector * 8, y_out);
}
