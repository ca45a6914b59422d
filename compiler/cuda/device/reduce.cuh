// Combiners, and the threads of one row reducing together. The order is fixed, so floats repeat.

struct Sum {
  template <class T> __device__ T operator()(T a, T b) const {
    if constexpr (T(0.5) == 0)
      return wrap_add(a, b);
    else
      return a + b;
  }
};

struct Product {
  template <class T> __device__ T operator()(T a, T b) const {
    if constexpr (T(0.5) == 0)
      return wrap_multiply(a, b);
    else
      return a * b;
  }
};

struct Max {
  template <class T> __device__ T operator()(T a, T b) const { return max(a, b); }
};

struct Min {
  template <class T> __device__ T operator()(T a, T b) const { return min(a, b); }
};

// The best term so far and where it was. NaN is best of all, and the first of equals stays.
template <class T, class Index> struct Best {
  T value;
  Index at;
  Best() = default;
  __device__ Best(T value, Index at) : value(value), at(at) {}
  __device__ bool is_below(T term) const { return !(term <= value) && value == value; }
  __device__ bool is_above(T term) const { return !(term >= value) && value == value; }
  __device__ void keep_larger(T term, Index where) {
    if (is_below(term)) value = term, at = where;
  }
  __device__ void keep_smaller(T term, Index where) {
    if (is_above(term)) value = term, at = where;
  }
  __device__ long long place() const { return at; }
};

struct ArgMax {
  template <class B> __device__ B operator()(B a, B b) const {
    return (a.at < b.at ? !a.is_below(b.value) : b.is_below(a.value)) ? a : b;
  }
};

struct ArgMin {
  template <class B> __device__ B operator()(B a, B b) const {
    return (a.at < b.at ? !a.is_above(b.value) : b.is_above(a.value)) ? a : b;
  }
};

// Moves a running sum into `banked`, and leaves in it what that addition rounded away. Later terms
// then meet a small sum, so a long one does not drift.
template <class T> __device__ void bank(T &sum, T &banked) {
  const T total = banked + sum;
  sum = fabs(total) < inf() ? sum - (total - banked) : 0;
  banked = total;
}

// What exponentials are taken against while the running maximum is still -inf.
template <class T> __device__ T finite_or_zero(T top) { return top == -inf() ? 0 : top; }

// Moves a sum of exp2(rate * (score - old)) to a new maximum. One whose maximum was -inf is 0 or
// not finite, and stays so whatever the rate's sign.
template <class S, class T> __device__ S rescale(S sum, T old, T top, T rate) {
  const T exponent = old == -inf() ? 0 : (old - top) * rate;
  if constexpr (sizeof(T) == 4)
    return sum * fast_exp2(exponent);
  else
    return sum * exp2(exponent);
}

// A sum of exponentials, and the maximum that they are taken against.
template <class T, class S> struct OnlineSum {
  T top;
  S sum;
  OnlineSum() = default;
  __device__ OnlineSum(T top, S sum) : top(top), sum(sum) {}
  __device__ T maximum() const { return top; }
  __device__ S total() const { return sum; }
};

template <class T> struct Rescaling {
  T rate;
  template <class Pair> __device__ Pair operator()(Pair a, Pair b) const {
    const bool rises = a.top < b.top;
    const T top = max(a.top, b.top);
    const auto moved = rescale(rises ? a.sum : b.sum, rises ? a.top : b.top, top, rate);
    return Pair(top, (rises ? b.sum : a.sum) + moved);
  }
};

template <class T> __device__ Rescaling<T> rescaling(T rate) { return {rate}; }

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
    const Row team{};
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
