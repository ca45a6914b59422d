// Made by tkc. It needs no header. Compile it with -std=c++17 --fmad=false.

namespace tk {

template <class A, class B> constexpr bool is_a = false;
template <class A> constexpr bool is_a<A, A> = true;

template <class T> __device__ T min(T a, T b) { return a < b ? a : b; }

// NaN wins.
__device__ inline float float_min(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fminf(a, b);
#endif
}

__device__ inline float min(float a, float b) { return float_min(a, b); }

__device__ inline double min(double a, double b) { return a != a || b != b ? a + b : fmin(a, b); }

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

// Touches only the elements from `from` to below `to`. The others are 0.
template <int N, int ALIGNMENT = 16, class T, class From, class To>
__device__ Pack<T, N> load_part(const T *run, From from, To to) {
  if (from <= 0 && to >= N) return load<N, ALIGNMENT>(run);
  Pack<T, N> pack = {};
#pragma unroll
  for (int i = 0; i < N; i++)
    if (from <= i && i < to) read_bytes<sizeof(T)>(pack.words, run, i * sizeof(T));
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

} // namespace tk

// saxpy: map, 4 points to a thread in vectors of 4.
// Launch (N + 511) // 512 blocks of 128 threads.
extern "C" __global__ void __launch_bounds__(128) tk_saxpy_k0(
    float a,
    const float *__restrict__ x, // [N], aligned to 16 bytes
    const float *__restrict__ y, // [N], aligned to 16 bytes
    float *__restrict__ z, // [N], aligned to 16 bytes
    long long N
) {
  const int block = blockIdx.x;
  const int thread = threadIdx.x;
  tk::Pack<float, 4> x_in;
  tk::Pack<float, 4> y_in;
  const long long i_tile = block;
  const long long i_vector = tk::min(i_tile * 128 + thread, (N + 3) / 4 - 1);
  x_in = tk::load_part<4>(x + i_vector * 4, 0, N - i_vector * 4);
  y_in = tk::load_part<4>(y + i_vector * 4, 0, N - i_vector * 4);
  if (i_tile * 128 + thread < (N + 3) / 4) {
    float z_out[4];
    #pragma unroll
    for (int u = 0; u < 4; u++)
      z_out[u] = fmaf(a, x_in[u], y_in[u]);
    tk::store_part<4>(z + i_vector * 4, z_out, 0, N - i_vector * 4);
  }
}
