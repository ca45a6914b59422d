// What both skeletons of fused attention do between and after their two products. The compiler
// writes the hooks:
//   keys(row)                   the KeyRange that the row reduces over
//   score(dot, row, key, pair)  what a softmax takes the maximum of
//   weight(x, row, key, pair)   what multiplies the key's values
//   term(x, row, key, pair)     what the key adds to the row's total
// Here x is the key's exponential or, without a softmax, its dot product. A lane holds keys two at
// a time, of which `pair` is the first.

// A hook that brings a second one, which most kernels lack:
//   with a key's row  extra(key) multiplies its elements, which are then rounded
//   with `keys`       extra(key) checks the bounds of what the key reads
template <class Hook, class Extra> struct WithExtra : Hook { Extra extra; };

template <class Hook, class Extra>
__device__ WithExtra<Hook, Extra> with_extra(Hook hook, Extra extra) {
  return {hook, extra};
}

template <class Hook> constexpr bool has_extra = false;
template <class Hook, class Extra> constexpr bool has_extra<WithExtra<Hook, Extra>> = true;

// A Shape's constants, and what follows from them. The fields that both skeletons have:
//   Element             the type of the queries, and of what the tensor cores are given
//   Key, Value          the same, or for mma.sync one of 8 bits
//   features, columns   the width of queries and keys, and that of values
//   query_pieces        1, or 3 if a query is the sum of so many rows, which lie side by side
//   key_pieces          the same for a key
//   rows, keys          how many queries a block takes, and against how many keys at a time
//   slots               buffers for keys, and as many for values
//   pieces              a weight goes to the tensor cores as the sum of this many 16-bit floats
//   is_sparse           the hook `keys` is a SparseKeys
template <class Given> struct AttentionShape : Given {
  using T = typename Given::Element;
  static constexpr int FEATURES = Given().features * Given().query_pieces;
  static constexpr int KEY_FEATURES = Given().features * Given().key_pieces,
                       COLUMNS = Given().columns;
  static constexpr int ROWS = Given().rows, KEYS = Given().keys;
  static constexpr int SLOTS = Given().slots, PIECES = Given().pieces;
  static constexpr bool SPARSE = Given().is_sparse;
  static constexpr int FEATURE_STEPS = (FEATURES + 15) / 16, COLUMN_STEPS = (COLUMNS + 15) / 16;
  // A step of the queries meets the same step of each piece of the keys, unless both are so small
  // that their product is under the rounding of f32.
  static constexpr int PIECE_STEPS = (Given().features + 15) / 16;
  __device__ static constexpr int key_steps(int step) {
    return PIECE_STEPS * (Given().key_pieces > 1 ? 3 - step / PIECE_STEPS : 1);
  }
  static constexpr unsigned QUERY_BYTES = (FEATURES + 63) / 64 * ROWS * 128;
  static constexpr unsigned KEY_BYTES =
      (KEY_FEATURES * sizeof(typename Given::Key) + 127) / 128 * KEYS * 128;
  static constexpr unsigned VALUE_BYTES =
      (COLUMNS * sizeof(typename Given::Value) + 127) / 128 * KEYS * 128;
  using Scores = float[KEYS / 2];
  using Weights = HeldOperand[PIECES][KEYS / 16];
};

// Stands for a hook that the program has no use for.
struct NoHook {};

// The hook that gives its first argument.
struct Unchanged {
  __device__ float operator()(float x, int, int, int) const { return x; }
};

template <class Hook> constexpr bool is_hook = true;
template <> constexpr bool is_hook<NoHook> = false;

template <class Hook> constexpr bool changes = is_hook<Hook>;
template <> constexpr bool changes<Unchanged> = false;

// x = exp2(rate * (scale * score - the row's maximum of that)), for a positive rate.
template <class Score> struct Softmax {
  Score score;
  float scale, rate;
  // A moderate positive scale keeps the scores' order, so the maximum can be taken without it, and
  // it is left to the exponent's multiply-add.
  __device__ bool defers_scale() const { return scale > 0x1p-40f && scale < 0x1p40f; }
  __device__ float unit() const { return defers_scale() ? scale : 1; }
  __device__ float gain() const { return unit() * rate; }
};

template <class Score> __device__ Softmax<Score> softmax(Score score, float scale, float rate) {
  return {score, scale, rate};
}

__device__ inline float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// Reads one of two neighbours, such as a bias for a pair of keys. Both keys' hooks make the same
// load, so the compiler makes it once. A plain load would first be narrowed to the half that each
// uses.
template <class T> __device__ auto one_of_two(const T *row, int pair, bool second) {
  const auto bits = __ldg((const decltype(access_type<2 * sizeof(T)>()) *)(row + pair));
  Pack<T, 2> both = {};
  memcpy(both.words, &bits, sizeof bits);
  return second ? both[1] : both[0];
}

// A row that a bad gather has led outside its tensor reads as NaNs, in any type of float. The
// widest is spelled out, since NVRTC 12.0 runs no constructor for a static variable.
template <class T> __device__ const T *row_or_nans(bool inside, const T *row) {
#define TK_4(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
#define TK_3(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
  alignas(16) static const unsigned long long nans[576 / 4] = {TK_4(TK_4(TK_3(TK_3(~0ULL))))};
#undef TK_3
#undef TK_4
  return inside ? row : (const T *)nans;
}

// A row outside its tensor reads as zeros.
template <class T> __device__ const T *row_if(bool inside, const T *row) {
  return inside ? row : nullptr;
}

struct KeyRange {
  int first, end;
  __device__ bool holds(int key) const { return first <= key && key < end; }
  __device__ int tiles(int keys) const {
    return end > first ? (unsigned(end) - unsigned(first) - 1) / keys + 1 : 0;
  }
  // One of PARTS ranges, which share out this one's tiles evenly.
  template <int PARTS, int KEYS> __device__ KeyRange part(int number) const {
    const long long count = tiles(KEYS);
    const int from = count * number / PARTS, to = count * (number + 1) / PARTS;
    return {first + from * KEYS, to == count ? end : first + to * KEYS};
  }
};

// The bounds are clamped to fit an int. No tensor with keys past the limit fits in memory.
template <class First, class End> __device__ KeyRange key_range(First first, End end) {
  auto clamped = [](auto key) {
    constexpr decltype(key) LIMIT = 0x7fff0000;
    return int(key < -LIMIT ? -LIMIT : key > LIMIT ? LIMIT : key);
  };
  return {clamped(first), clamped(end)};
}

template <int PARTS, int KEYS> __device__ KeyRange key_part(KeyRange whole, int number) {
  return whole.part<PARTS, KEYS>(number);
}

// The keys that any of ROWS rows needs, worked out by a whole warp.
template <int ROWS, class Keys>
__device__ KeyRange needed_keys(const Keys &keys, int first_row, int row_count) {
  KeyRange all = {0x7fffffff, -0x7fffffff};
#pragma unroll
  for (int row = 0; row < ROWS; row += 32) {
    const KeyRange own = keys(min(first_row + (row + int(threadIdx.x % 32)) % ROWS, row_count - 1));
    if (own.first < own.end) all = {min(all.first, own.first), max(all.end, own.end)};
  }
  all = {__reduce_min_sync(~0U, all.first), __reduce_max_sync(~0U, all.end)};
  return all.first < all.end ? all : KeyRange{0, 0};
}

// Stands for the hook `keys`, and adds one that says whether the tile with a row and a key has any
// score that counts. Tiles then start at multiples of KEYS. A whole warp calls each method.
template <int KEYS, class Keys, class Occupied> struct SparseKeys : Keys {
  Occupied is_occupied;

  // Of 32 tiles from `start` on, `step` keys apart, a bit for each that is occupied and in `range`.
  __device__ unsigned look(int row, KeyRange range, int start, int step) const {
    const int key = start + step * int(threadIdx.x % 32);
    return __ballot_sync(~0U, range.holds(key) && is_occupied(row, key));
  }
  // The start of the first such tile, or one outside the range.
  __device__ int seek(int row, KeyRange range, int start, int step) const {
#pragma unroll 1
    for (; range.holds(start); start += 32 * step)
      if (const unsigned found = look(row, range, start, step))
        return start + (__ffs(found) - 1) * step;
    return start;
  }
  __device__ int tile_before(int row, KeyRange range, int start) const {
    return seek(row, range, start - KEYS, -KEYS);
  }
  // From the first occupied tile to the last.
  __device__ KeyRange trimmed(int row, KeyRange range) const {
    range.first =
        seek(row, {range.first / KEYS * KEYS, range.end}, range.first / KEYS * KEYS, KEYS);
    if (range.first >= range.end) return {0, 0};
    const int last = seek(row, range, (range.end - 1) / KEYS * KEYS, -KEYS);
    return {range.first, min(range.end, last + KEYS)};
  }
  __device__ int occupied_tiles(int row, KeyRange range) const {
    int count = 0;
#pragma unroll 1
    for (int start = range.first; start < range.end; start += 32 * KEYS)
      count += __popc(look(row, range, start, KEYS));
    return count;
  }
};

template <int KEYS, class Keys, class Occupied>
__device__ SparseKeys<KEYS, Keys, Occupied> sparse_keys(Keys keys, Occupied is_occupied) {
  return {keys, is_occupied};
}

// Word w of lane l becomes word l of lane w, among each four lanes that lie STRIDE apart.
template <int STRIDE = 1> __device__ void transpose_quad(unsigned (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit++) {
    const bool upper = threadIdx.x & bit * STRIDE;
#pragma unroll
    for (int low = 0; low < 4; low++) {
      if (low & bit) continue;
      const unsigned got =
          __shfl_xor_sync(~0U, upper ? words[low] : words[low | bit], bit * STRIDE);
      words[low] = upper ? got : words[low];
      words[low | bit] = upper ? words[low | bit] : got;
    }
  }
}

// The running state of sixteen queries, in one warp. Four lanes share two rows, eight apart.
template <class Shape> struct AttentionRows {
  using T = typename Shape::T;
  using Scores = typename Shape::Scores;
  static constexpr int SCORES = Shape::KEYS / 2, SUMS = 8 * Shape::COLUMN_STEPS;
  int upper_row, row_count;
  KeyRange unmasked;      // the keys that all sixteen rows take
  float top[2], total[2]; // of this lane's keys alone, until join_lanes()
  float reference[2];     // what exponentials are taken against; it lags a little behind the top
  float shrink[2];        // what the products so far have yet to be multiplied by
  float product[SUMS ? SUMS : 1];

  // Weights that are cut into pieces of f16 are exponentials. They are first multiplied by this, so
  // that the low pieces of small ones do not underflow.
  __device__ static constexpr float lift() {
    return Shape::PIECES > 1 && !is_bf16<T> ? 0x1p15f : 1;
  }
  // Hooks see only rows that exist.
  __device__ int row(int r) const { return min(upper_row + 8 * r, row_count - 1); }
  __device__ bool exists(int r) const { return upper_row + 8 * r < row_count; }
  __device__ static int side(int i) { return i / 2 % 2; }
  __device__ static int pair_at(int start, int i) { return start + column(0) + i / 4 * 8; }
  __device__ static int column(int i) { return i / 4 * 8 + int(threadIdx.x % 4) * 2 + i % 2; }

  template <class Keys> __device__ void start(const Keys &keys, int first_row, int count) {
    upper_row = first_row + threadIdx.x % 32 / 4, row_count = count;
    const KeyRange a = keys(row(0)), b = keys(row(1));
    unmasked = {__reduce_max_sync(~0U, max(a.first, b.first)),
                __reduce_min_sync(~0U, min(a.end, b.end))};
#pragma unroll
    for (int r = 0; r < 2; r++) top[r] = reference[r] = -inf(), total[r] = 0, shrink[r] = 1;
#pragma unroll
    for (int i = 0; i < SUMS; i++) product[i] = 0;
  }

  // Moves the references up to the maxima, and subtracts them before any scaling.
  __device__ void rebase(Scores &s, float gain) {
    float base[2];
#pragma unroll
    for (int r = 0; r < 2; r++) {
      const float highest = reduce_lanes<4>(top[r], Max());
      base[r] = finite_or_zero(highest);
      shrink[r] = fast_exp2((reference[r] - base[r]) * gain);
      total[r] *= shrink[r];
      reference[r] = highest;
    }
#pragma unroll
    for (int i = 0; i < SCORES; i++) s[i] -= base[side(i)];
  }

  // Most tiles keep the references, which saves the shuffles and the rescaling: a score may pass
  // its reference by `slack` powers of two. A large offset would round badly, so it is never used.
  template <bool FIRST> __device__ bool exponentiate(Scores &s, float gain, float slack) {
    float highest[4] = {top[0], s[0], top[1], s[2]}, offset[2];
#pragma unroll
    for (int i = 0; i < SCORES; i++)
      if (i != 0 && i != 2) highest[i % 4] = max(highest[i % 4], s[i]);
    bool keeps = true;
#pragma unroll
    for (int r = 0; r < 2; r++) {
      top[r] = max(highest[2 * r], highest[2 * r + 1]);
      offset[r] = reference[r] * -gain;
      keeps &= (fmaf(top[r], gain, offset[r]) <= slack) & (fabsf(offset[r]) < 4096);
    }
    const bool moves = FIRST || !__all_sync(~0U, keeps);
    if (moves) rebase(s, gain), offset[0] = offset[1] = -0.0f;
#pragma unroll
    for (int i = 0; i < SCORES; i++) s[i] = fast_exp2(fmaf(s[i], gain, offset[side(i)]));
    return moves;
  }

  template <bool MASKED, class Keys, class Weight, class Term>
  __device__ void add_terms(Scores &s, int start, const Keys &keys, const Weight &weight,
                            const Term &term) {
    const KeyRange own[2] = {keys(row(0)), keys(row(1))};
    [[maybe_unused]] unsigned words[4];
#pragma unroll
    for (int i = 0; i < SCORES; i++) {
      const int r = side(i), pair = pair_at(start, i), key = pair + i % 2;
      auto masked = [&](float x) { return !MASKED || own[r].holds(key) ? x : 0; };
      if constexpr (is_hook<Term>) total[r] += masked(term(s[i], row(r), key, pair));
      if constexpr (has_draws<Weight>) {
        if (i % 4 == 0) weight.draw(words, row(0), row(1), pair);
        s[i] = masked(weight.hook(s[i], row(r), key, pair, words[i % 4]));
      } else if constexpr (is_hook<Weight>) {
        s[i] = masked(weight(s[i], row(r), key, pair));
      }
    }
  }

  // Turns the dot products with the keys from `start` on into weights. True if the products so far
  // must now shrink.
  template <bool FIRST, class Keys, class Exponent, class Weight, class Term>
  __device__ bool weigh(Scores &s, int start, const Keys &keys, const Exponent &exponent,
                        const Weight &weight, const Term &term) {
    constexpr bool PLAIN = is_hook<Exponent> && !changes<Weight> && !changes<Term>;
    // This lets a mask of blocks be read once for all the keys of a block.
    if constexpr (Shape::SPARSE) start = (start & 0x7fffffff) / Shape::KEYS * Shape::KEYS;
    const bool masked = start < unmasked.first || start + Shape::KEYS > unmasked.end;
    bool moves = false;
    if constexpr (is_hook<Exponent>) {
#pragma unroll
      for (int i = 0; i < SCORES; i++) {
        const int pair = pair_at(start, i);
        s[i] = exponent.score(s[i], row(side(i)), pair + i % 2, pair);
      }
      if (!exponent.defers_scale()) {
#pragma unroll
        for (int i = 0; i < SCORES; i++) s[i] *= exponent.scale;
      }
      if (masked) {
        const KeyRange own[2] = {keys(row(0)), keys(row(1))};
#pragma unroll
        for (int i = 0; i < SCORES; i++)
          s[i] = own[side(i)].holds(start + column(i)) ? s[i] : -inf();
      }
      moves = exponentiate<FIRST>(s, exponent.gain(),
                                  (PLAIN && lift() == 1) || is_bf16<T> ? 8 : 0x1p-10f);
    }
    if (!PLAIN && (FIRST || masked))
      add_terms<true>(s, start, keys, weight, term);
    else
      add_terms<false>(s, start, keys, weight, term);
    return moves;
  }

  __device__ static void round_weights(typename Shape::Weights &weights, const Scores &s) {
#pragma unroll
    for (int i = 0; i < SCORES / 2; i++) {
      float low = s[2 * i] * lift(), high = s[2 * i + 1] * lift();
#pragma unroll
      for (int piece = 0; piece < Shape::PIECES; piece++) {
        const unsigned pair = weights[piece][i / 4].words[i % 4] = T::pair(low, high);
        low -= T::low(pair), high -= T::high(pair);
      }
    }
  }

  __device__ void shrink_products() {
#pragma unroll
    for (int i = 0; i < SUMS; i++) product[i] *= shrink[side(i)];
  }

  // Joins the lanes, and takes the total from the reference to the true maximum. The products are
  // to follow by shrink_products().
  template <class Exponent> __device__ void join_lanes(const Exponent &exponent) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      total[r] = reduce_lanes<4>(total[r], Sum());
      if constexpr (is_hook<Exponent>) {
        top[r] = reduce_lanes<4>(top[r], Max());
        shrink[r] = fast_exp2((reference[r] - finite_or_zero(top[r])) * exponent.gain());
        total[r] *= shrink[r];
        shrink[r] /= lift();
        top[r] *= exponent.unit();
      }
    }
  }

  // What is the same for a whole row is worked out for each of the two, and then picked.
  template <class Value> __device__ auto of_row(const Value &value, int r) const {
    return value(row(r), top[r], total[r]);
  }
  template <class X> __device__ X pick(int at, X upper, X lower) const {
    return at == row(0) ? upper : lower;
  }

  template <class Write> __device__ void write_rows(const Write &write) const {
#pragma unroll
    for (int r = 0; r < 2; r++)
      if (exists(r) && threadIdx.x % 4 == 0) write(row(r), top[r], total[r]);
  }

  template <class Write> __device__ void write_elements(const Write &write) const {
#pragma unroll
    for (int i = 0; i < SUMS; i++) {
      const int r = side(i);
      if (exists(r) && column(i) < Shape::COLUMNS)
        write(row(r), top[r], total[r], column(i), product[i]);
    }
  }

  template <class Start, class Value>
  __device__ void write_vectors(const Start &start, const Value &value) const {
    store_vectors(start, [&](int i) {
      return value(row(side(i)), top[side(i)], total[side(i)], column(i), product[i]);
    });
  }

  // As write_vectors, for a product times a factor of its row. The factor is written once here, as
  // NVRTC would otherwise compile it again for each element.
  template <class Start, class Factor>
  __device__ void write_scaled(const Start &start, const Factor &factor) const {
    const float factors[2] = {factor(row(0), top[0], total[0]), factor(row(1), top[1], total[1])};
    store_vectors(start, [&](int i) { return product[i] * factors[side(i)]; });
  }

  // For rows of floats that start at multiples of 16 bytes and hold a multiple of 8 columns.
  template <class Start, class At>
  __device__ void store_vectors(const Start &start, const At &at) const {
#pragma unroll
    for (int r = 0; r < 2; r++) {
      auto *const out = start(row(r));
#pragma unroll
      for (int eight = 0; eight < Shape::COLUMNS / 8; eight += sizeof *out == 2 ? 4 : 1) {
        const int i = 4 * eight + 2 * r;
        if constexpr (sizeof *out == 2) {
          unsigned words[4] = {};
#pragma unroll
          for (int w = 0; w < 4; w++)
            if (eight + w < Shape::COLUMNS / 8)
              words[w] = out->pair(at(i + 4 * w), at(i + 4 * w + 1));
          transpose_quad(words);
          const int own = eight + threadIdx.x % 4;
          if (exists(r) && own < Shape::COLUMNS / 8)
            ((uint4 *)out)[own] = {words[0], words[1], words[2], words[3]};
        } else if (exists(r)) {
          *(float2 *)(out + column(i)) = {at(i), at(i + 1)};
        }
      }
    }
  }
};
