// Host stand-ins for the helpers of compiler/cuda/device that hold inline PTX.
#ifndef TKC_SHIM_PRIMITIVES_H
#define TKC_SHIM_PRIMITIVES_H

namespace tk {

inline float f16_to_float(unsigned short bits) { return shim::bits<_Float16>(bits); }

inline unsigned f16_pair(float low, float high) {
  auto rounded = [](float x) -> unsigned { return shim::bits<unsigned short>(_Float16(x)); };
  return rounded(low) | rounded(high) << 16;
}

inline unsigned bf16_pair(float low, float high) {
  auto rounded = [](float x) {
    const unsigned bits = __float_as_uint(x), cut = bits >> 16, lost = bits & 0xffff;
    return isnan(x) ? 0x7fff : cut + (lost > 0x8000 || (lost == 0x8000 && cut % 2));
  };
  return rounded(low) | rounded(high) << 16;
}

inline float f8_value(int fraction, unsigned bits) {
  const int field = (bits & 0x7f) >> fraction, bias = fraction == 3 ? 7 : 15;
  const float size = ldexpf((bits & ((1 << fraction) - 1)) + (field ? 1 << fraction : 0),
                            (field ? field : 1) - bias - fraction);
  const unsigned largest = fraction == 3 ? 0x7e : 0x7b, low = bits & 0x7f;
  const float value = low <= largest ? size : low == 0x7c ? __builtin_inff() : __builtin_nanf("");
  return bits & 0x80 ? -value : value;
}
// Searches the patterns for the nearest, and so shares nothing with the code for older GPUs.
template <int FRACTION> unsigned cvt_to_f8_pair(float low, float high) {
  auto rounded = [](float x) -> unsigned {
    unsigned bits = 0;
    for (unsigned step = 64; step; step /= 2) {
      const unsigned next = bits + step;
      if (next > (FRACTION == 3 ? 0x7e : 0x7b)) continue;
      const float middle = (f8_value(FRACTION, next - 1) + f8_value(FRACTION, next)) / 2;
      if (fabsf(x) > middle || (fabsf(x) == middle && next % 2 == 0)) bits = next;
    }
    return isnan(x) ? 0x7f : bits | (__float_as_uint(x) >> 31) << 7;
  };
  return rounded(low) | rounded(high) << 8;
}
inline unsigned cvt_e4m3_to_f16_pair(unsigned short pair) {
  static unsigned halves[256]; // filled as they are met, since products ask for very many
  auto half = [](unsigned bits) {
    return halves[bits] ? halves[bits] : halves[bits] = f16_pair(f8_value(3, bits), 0);
  };
  return half(pair & 0xff) | half(pair >> 8) << 16;
}

inline float float_max(float a, float b) { return isnan(a) || isnan(b) ? a + b : fmaxf(a, b); }
inline float float_min(float a, float b) { return -float_max(-a, -b); }

template <class T> struct Pair;
template <class T, bool LARGER, bool NUMBERS> unsigned paired_extreme(unsigned a, unsigned b) {
  auto extreme = [](auto x, auto y) {
    if (x != x || y != y) return (x != x) == NUMBERS ? y : x;
    return (LARGER ? x > y : x < y) ? x : y;
  };
  return Pair<T>::of(extreme(Pair<T>::low(a), Pair<T>::low(b)),
                     extreme(Pair<T>::high(a), Pair<T>::high(b)));
}

template <class T, bool ROUNDS = false> auto float_to_integer(float x) {
  constexpr double END = T(-1) < 0 ? 1LL << (8 * sizeof(T) - 1) : 1LL << 8 * sizeof(T);
  return +T(isnan(x) ? 0 : fmin(fmax(ROUNDS ? rintf(x) : x, T(-1) < 0 ? -END : 0), END - 1));
}

inline float without_subnormals(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
inline float fast_exp2(float x) { return without_subnormals(exp2f(x)); }
inline float fast_log2(float x) { return log2f(without_subnormals(x)); }
inline int count_if(int count, bool holds) { return (unsigned)count + holds; }
inline float fast_reciprocal(float x) { return without_subnormals(1 / without_subnormals(x)); }
inline float fast_divide(float a, float b) { return a / b; }

// A counter holds the words that are still to come, and starts too high by an amount that only
// expect_words takes off.
inline void start_counter(long long *counter) { *counter = 1 << 20; }
inline void expect_words(long long *counter, int count) { *counter += count - (1 << 20); }
inline void send_word(unsigned word, unsigned *to, long long *counter, unsigned block) {
  *shim::in_block(to, block) = word;
  --*shim::in_block(counter, block);
}
inline void await_words(const volatile long long *counter) {
  while (*counter) shim::yield();
}
inline void announce_to_cluster() {}
inline void await_cluster() { shim::cluster_sync(); }

inline unsigned lanes_that_agree(unsigned word, unsigned bit) {
  return __ballot_sync(~0U, word & bit) ^ (word & bit ? 0 : ~0U);
}

inline void keep_branch() {}
inline void prefetch(const void *) {}
inline void let_next_launch_start() {}
inline void wait_for_earlier_launch() {}
inline void read_eagerly(unsigned *words, const void *run) {
  const uint4 vector = *(const uint4 *)run;
  memcpy(words, &vector, sizeof vector);
}
inline unsigned and_or(unsigned a, unsigned b, unsigned c) { return (a & b) | c; }

inline unsigned and_xor(unsigned a, unsigned b, unsigned c) { return (a & b) ^ c; }
template <int BYTES, bool ONCE> void read_ahead(unsigned *words, const void *from) {
  if ((size_t)from % BYTES) shim::host->fault("a read is not aligned");
  words[0] = 0;
  memcpy(words, from, BYTES);
}
// A float holds the product exactly, so only a tie in the sum can round otherwise.
template <class T> unsigned pair_fma(unsigned a, unsigned b, unsigned c) {
  return T::pair(fmaf(T::low(a), T::low(b), T::low(c)), fmaf(T::high(a), T::high(b), T::high(c)));
}

inline void atomic_add_four(float *at, const float *values) {
  const float4 old = *(float4 *)at;
  *(float4 *)at = {old.x + values[0], old.y + values[1], old.z + values[2], old.w + values[3]};
}

} // namespace tk

#endif
