#include "compiler/cli/random.h"

#include "compiler/cli/report.h"

#include <math.h>
#include <string.h>

// A longer array repeats its start, so gigabytes fill at the speed of a copy. The period is prime,
// so that no mistake with a row or a tile lands on an equal value.
enum { PERIOD = 1048573 };

// SplitMix64.
static uint64_t next_bits(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

static double next_fraction(uint64_t *state) {
  return ((double)(next_bits(state) >> 12) + 0.5) * 0x1p-52;
}

static size_t period_of(const Array *array) {
  return array_count(array) < PERIOD ? array_count(array) : PERIOD;
}

static void store_repeated(const Array *array, const void *values, tk_type type, size_t count) {
  require(tk_convert(array->data, array->shape.type, values, type, count));
  size_t total = array_bytes(array), period = count * tk_type_bytes(array->shape.type);
  for (size_t done = period; done < total; done += period)
    memcpy(array->data + done, array->data, total - done < period ? total - done : period);
}

void fill_reals(const Array *array, uint64_t seed) {
  size_t count = period_of(array);
  double *values = allocate(count, sizeof *values);
  for (size_t i = 0; i < count; i++) {
    values[i] = next_fraction(&seed);
    if (array->shape.rank)
      values[i] = sqrt(-2 * log(values[i])) * cos(2 * M_PI * next_fraction(&seed));
  }
  store_repeated(array, values, TK_F64, count);
}

uint64_t scattering_step(uint64_t count) {
  for (uint64_t step = (uint64_t)((double)count * 0.618) + 1;; step++) {
    uint64_t divisor = step;
    for (uint64_t other = count, rest; other; divisor = other, other = rest) rest = divisor % other;
    if (divisor == 1) return step;
  }
}

// Random gaps, scaled so that the first offset is `low` and the last is `high`.
static void make_offsets(int64_t *values, size_t count, uint64_t seed, int64_t low, int64_t high) {
  double total = 0, sum = 0;
  uint64_t again = seed;
  for (size_t i = 1; i < count; i++) total += next_fraction(&seed);
  for (size_t i = 0; i + 1 < count; i++) {
    values[i] = low + (int64_t)(sum / total * (double)(high - low));
    sum += next_fraction(&again);
  }
  if (count) values[count - 1] = high;
}

void fill_integers(const Array *array, uint64_t seed, tk_usage usage, int64_t low, int64_t high) {
  uint64_t span = (uint64_t)(high - low) + 1;
  bool distinct = usage == TK_USED_AS_SUBSCRIPT && array_count(array) <= span;
  size_t count = distinct || usage == TK_USED_AS_OFFSETS ? array_count(array) : period_of(array);
  int64_t *values = allocate(count, sizeof *values);
  if (usage == TK_USED_AS_OFFSETS) {
    make_offsets(values, count, seed, low, high);
  } else {
    uint64_t step = scattering_step(span), at = next_bits(&seed);
    for (size_t i = 0; i < count; i++) {
      // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the range is never all of i64
      at = (distinct ? at + step : next_bits(&seed)) % span;
      values[i] = low + (int64_t)at;
    }
  }
  store_repeated(array, values, TK_I64, count);
}
