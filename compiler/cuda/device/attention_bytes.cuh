// Keys and values of 8 bits lie in shared memory as they are, and are widened on their way to
// mma.sync. A lane that loads them as 16-bit elements gets four neighbours where the instruction
// wants two pairs, so the queries, and in the end the products, are put in the same order.

template <class Byte> constexpr bool is_f8 = false;
template <int FRACTION> constexpr bool is_f8<Float8<FRACTION>> = true;

// A word's bytes 0 and 2, and its bytes 1 and 3, as pairs of T.
struct WidePairs {
  unsigned even, odd;
};

// Bytes 0 and 2. The low seven bits and the top one are each put under an exponent that makes them
// count in ones. The top one counts against the rest, so an unsigned byte's is turned over, and 128
// is added.
template <class T, class Byte> __device__ unsigned widen_integers(unsigned word) {
  constexpr unsigned ONES = is_bf16<T> ? 0x43004300 : 0x64006400, MINUS = 0x80008000;
  constexpr unsigned ONE = is_bf16<T> ? 0x3f803f80 : 0x3c003c00, TOP = 0x00800080;
  constexpr bool IS_SIGNED = Byte(-1) < 0;
  const unsigned top = and_xor(word, TOP, MINUS | ONES | (IS_SIGNED ? 0 : TOP));
  const unsigned pair = pair_fma<T>(and_or(word, 0x007f007f, ONES), ONE, top);
  return IS_SIGNED ? pair : pair_fma<T>(pair, ONE, is_bf16<T> ? 0x43004300 : 0x58005800);
}

template <class T, class Byte> __device__ WidePairs widen(unsigned word) {
  if constexpr (is_f8<Byte>) {
    const unsigned low = Byte::halves(word), high = Byte::halves(word >> 16);
    if constexpr (!is_bf16<T>)
      return {__byte_perm(low, high, 0x5410), __byte_perm(low, high, 0x7632)};
    auto pair = [](float first, float second) {
      return __byte_perm(__float_as_uint(first), __float_as_uint(second), 0x7632);
    };
    return {pair(f16::low(low), f16::low(high)), pair(f16::high(low), f16::high(high))};
  } else {
    return {widen_integers<T, Byte>(word), widen_integers<T, Byte>(word >> 8)};
  }
}

template <class Source> __device__ float scale_of(const Source &source, int key) {
  if constexpr (has_extra<Source>)
    return source.extra(key);
  else
    return 1;
}

// Widens one lane's words of a tile. Each has eight keys: of those, the lane holds four features of
// one or, OF_VALUES, two columns of two.
template <class T, class Byte, int KEYS, bool OF_VALUES, class Source> struct Widener {
  float scales[KEYS / 8][2];

  __device__ Widener(const Source &source, int start, int end) {
    const int own = start + (OF_VALUES ? threadIdx.x % 4 * 2 : threadIdx.x % 32 / 4);
#pragma unroll
    for (int i = 0; i < KEYS / 8; i++) {
      scales[i][0] = scale_of(source, min(own + 8 * i, end - 1));
      scales[i][1] = OF_VALUES ? scale_of(source, min(own + 8 * i + 1, end - 1)) : scales[i][0];
    }
  }

  // For 16 features or columns of the 32 keys from `key` on.
  __device__ void load(WidePairs (&pairs)[4], unsigned buffer, int key, int step) const {
    unsigned words[4];
    load_matrices<OF_VALUES>(words, buffer + (step / 8 * KEYS + key) * 128 +
                                        swizzled(threadIdx.x % 32, step % 8));
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if constexpr (has_extra<Source>) {
        const float *by = scales[key / 8 + i];
        auto scaled = [&](unsigned two) {
          return T::pair(f16::low(two) * by[0], f16::high(two) * by[1]);
        };
        const WidePairs halves = widen<f16, Byte>(words[i]);
        pairs[i] = {scaled(halves.even), scaled(halves.odd)};
      } else {
        pairs[i] = widen<T, Byte>(words[i]);
      }
    }
  }
};

// Puts each 16 features of ROWS queries in the order in which `widen` gives those of the keys.
template <int ROWS, int STEPS, int THREADS> __device__ void reorder_queries(unsigned queries) {
#pragma unroll 1
  for (int at = threadIdx.x % THREADS; at < ROWS * STEPS; at += THREADS) {
    const int row = at % ROWS, step = at / ROWS;
    const unsigned address = queries + step / 4 * ROWS * 128 + swizzled(row, step % 4 * 2);
    float halves[2][4];
    unsigned even[4], odd[4];
    load_shared(address, halves[0]), load_shared(address ^ 16, halves[1]);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const unsigned low = __float_as_uint(halves[i / 2][i % 2 * 2]);
      const unsigned high = __float_as_uint(halves[i / 2][i % 2 * 2 + 1]);
      even[i] = __byte_perm(low, high, 0x5410), odd[i] = __byte_perm(low, high, 0x7632);
    }
    store_shared(address, even), store_shared(address ^ 16, odd);
  }
}

// Of each 16 columns, lane c of a quad has summed 4c and 4c + 2, and then 4c + 1 and 4c + 3. This
// gives it the usual 2c and 2c + 1, and then those 8 further on.
template <int COUNT> __device__ void reorder_products(float (&sums)[COUNT]) {
  const int lane = threadIdx.x % 4;
#pragma unroll
  for (int i = 0; i < COUNT; i += 2) {
    if (i % 8 >= 4) continue;
    const float own[2][2] = {{sums[i], sums[i + 1]}, {sums[i + 4], sums[i + 5]}};
#pragma unroll
    for (int at = 0; at < 4; at++) {
      const int source = lane / 2 + at / 2 * 2;
      const float first = __shfl_sync(~0U, own[at % 2][0], source, 4);
      const float second = __shfl_sync(~0U, own[at % 2][1], source, 4);
      sums[i + at / 2 * 4 + at % 2] = lane % 2 ? second : first;
    }
  }
}
