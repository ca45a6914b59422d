#include "compiler/cli/verify.h"

#include "compiler/cli/random.h"
#include "compiler/cli/report.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

// One element may cost the evaluator one operation or a billion, so the sample grows in batches
// for as long as they are quick.
enum { FIRST_BATCH = 32, BATCH_GROWTH = 8, LARGEST_SAMPLE = 1 << 18 };
static const double QUICK_SECONDS = 0.5;

typedef struct {
  int64_t *positions;
  Array expected;
  size_t count;
} Sample;

// A 16-bit result may round the other way; a wider one may differ by the order of its sums.
static double default_tolerance(const Call *call, tk_type type, bool fast_math) {
  for (int i = 0; i < call->parameter_count && type == TK_F64; i++) {
    tk_type other = call->arrays[i].shape.type;
    if (is_real(other) && other != TK_F64) type = TK_F32; // those are computed on in f32
  }
  if (type == TK_BF16) return 8e-3;
  if (type == TK_F64) return 1e-11;
  if (fast_math) return 4e-3;
  return type == TK_F16 ? 1e-3 : 1e-4;
}

// The first two positions are the last element and the first.
static Sample evaluate_sample(const Call *call, int index, const Array *result) {
  size_t total = array_count(result), most = total < LARGEST_SAMPLE ? total : LARGEST_SAMPLE;
  Sample sample = {allocate(most, sizeof(int64_t)),
                   array_create((tk_shape){result->shape.type, 1, {(int64_t)most}}), 0};
  if (most) sample.positions[0] = (int64_t)total - 1;
  for (size_t i = 2, step = scattering_step(total - 1), at = 0; i < most; i++) {
    at = (at + step) % (total - 1);
    sample.positions[i] = (int64_t)at;
  }
  clock_t deadline = clock() + (clock_t)(QUICK_SECONDS * CLOCKS_PER_SEC);
  for (size_t batch = FIRST_BATCH; sample.count < most; batch *= BATCH_GROWTH) {
    if (batch > most - sample.count) batch = most - sample.count;
    require(tk_evaluate_elements(call->kernel, call->args, call->arg_count, index,
                                 sample.positions + sample.count, batch,
                                 array_element(&sample.expected, sample.count)));
    sample.count += batch;
    if (clock() > deadline) break;
  }
  return sample;
}

static double root_mean_square(const Sample *sample) {
  long double sum = 0;
  size_t finite = 0;
  for (size_t i = 0; i < sample->count; i++) {
    long double value = array_real(&sample->expected, i);
    if (!isfinite(value)) continue;
    sum += value * value;
    finite++;
  }
  return finite ? (double)sqrtl(sum / finite) : 0;
}

// Relative to the element and the typical element together, since a sum may cancel to nearly 0.
static double error_of(const Array *result, const Sample *sample, size_t i, double typical) {
  size_t at = (size_t)sample->positions[i];
  tk_type type = result->shape.type;
  if (!memcmp(array_element(result, at), array_element(&sample->expected, i), tk_type_bytes(type)))
    return 0;
  if (!is_real(type)) return INFINITY;
  double got = array_real(result, at), expected = array_real(&sample->expected, i);
  if (got == expected || (isnan(got) && isnan(expected))) return 0;
  if (!isfinite(got) || !isfinite(expected)) return INFINITY;
  // Below its smallest normal number, f16 is no more finely spaced than there.
  return fabs(got - expected) / fmax(fabs(expected) + typical, type == TK_F16 ? 0x1p-14 : 0);
}

void verify_result(const Call *call, int index, const Array *result, const Options *options) {
  const char *name = call_parameter(call, index)->name;
  tk_type type = result->shape.type;
  double tolerance =
      options->tolerance ? options->tolerance : default_tolerance(call, type, options->fast_math);
  Sample sample = evaluate_sample(call, index, result);
  double typical = root_mean_square(&sample), largest = 0;
  size_t wrong = 0, worst = 0;
  for (size_t i = 0; i < sample.count; i++) {
    double error = error_of(result, &sample, i, typical);
    wrong += error > tolerance;
    if (error > largest) worst = i;
    largest = fmax(largest, error);
  }
  const char *margin = is_real(type)
                           ? format("largest error %.1e, tolerance %.0e", largest, tolerance)
                           : "compared exactly";
  if (wrong) {
    size_t at = (size_t)sample.positions[worst];
    stop(EXIT_FAULT,
         "%s differs from the reference evaluator in %zu of %zu elements checked (%s)\n"
         "note: %s%s is %s, and should be %s",
         name, wrong, sample.count, margin, name, spell_place(result, at),
         spell_element(result, at), spell_element(&sample.expected, worst));
  }
  printf("%s agrees with the reference evaluator in %zu of %zu elements (%s)\n", name, sample.count,
         array_count(result), margin);
}
