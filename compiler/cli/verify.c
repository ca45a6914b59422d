#include "compiler/cli/verify.h"

#include "compiler/cli/random.h"
#include "compiler/cli/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// One element may cost the evaluator one operation or a billion, so the sample grows in batches
// for as long as they are quick.
enum { FIRST_BATCH = 32, BATCH_GROWTH = 8, LARGEST_SAMPLE = 1 << 18 };
static const double QUICK_SECONDS = 0.5;

// A device's roundings are one more draw like the dithered ones, so its error is all but certain to
// be under twice the largest of theirs.
enum { DITHER_SEEDS = 32, DITHER_MARGIN = 2 };

typedef struct {
  const CliCall *call;
  int parameter;
  int64_t *positions;
  Array expected;
  size_t count;
  double typical;
} OutputSample;

// An element of a sample whose error is past the tolerance.
typedef struct {
  size_t index;
  double error;
} Suspect;

// The tensor cores keep only about 14 bits of a sum of their products.
static bool has_8_bit_floats(const CliCall *call) {
  for (int i = 0; i < call->parameter_count; i++)
    if (call->arrays[i].shape.type == TK_F8E4M3 || call->arrays[i].shape.type == TK_F8E5M2)
      return true;
  return false;
}

// A narrow result may round the other way; a wider one may differ by the order of its sums.
static double default_tolerance(const CliCall *call, tk_type type, bool fast_math) {
  for (int i = 0; i < call->parameter_count && type == TK_F64; i++) {
    tk_type other = call->arrays[i].shape.type;
    if (is_real(other) && other != TK_F64) type = TK_F32; // those are computed on in f32
  }
  if (type == TK_F8E4M3) return 0.125;
  if (type == TK_F8E5M2) return 0.25;
  if (type == TK_BF16) return 8e-3;
  if (type == TK_F64) return 1e-11;
  if (fast_math || has_8_bit_floats(call)) return 4e-3;
  return type == TK_F16 ? 1e-3 : 1e-4;
}

// The first two positions are the last element and the first.
static OutputSample evaluate_sample(const CliCall *call, int index, const Array *result) {
  size_t total = array_count(result), most = total < LARGEST_SAMPLE ? total : LARGEST_SAMPLE;
  OutputSample sample = {.call = call,
                         .parameter = index,
                         .positions = allocate(most, sizeof(int64_t)),
                         .expected =
                             array_create((tk_shape){result->shape.type, 1, {(int64_t)most}})};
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

static double root_mean_square(const OutputSample *sample) {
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
static double scale_of(const OutputSample *sample, size_t i) {
  // Below its smallest normal number, f16 is no more finely spaced than there.
  double least = sample->expected.shape.type == TK_F16 ? 0x1p-14 : 0;
  return fmax(fabs(array_real(&sample->expected, i)) + sample->typical, least);
}

// How far element `at` of `array` is from element `i` of the sample.
static double error_of(const Array *array, size_t at, const OutputSample *sample, size_t i) {
  tk_type type = array->shape.type;
  if (!memcmp(array_element(array, at), array_element(&sample->expected, i), tk_type_bytes(type)))
    return 0;
  if (!is_real(type)) return INFINITY;
  double got = array_real(array, at), expected = array_real(&sample->expected, i);
  if (got == expected || (isnan(got) && isnan(expected))) return 0;
  if (!isfinite(got) || !isfinite(expected)) return INFINITY;
  return fabs(got - expected) / scale_of(sample, i);
}

static int worst_first(const void *a, const void *b) {
  const Suspect *first = a, *second = b;
  return (first->error < second->error) - (first->error > second->error);
}

// Evaluates the suspects once with dithered roundings, and keeps those which that does not excuse.
static size_t narrow_suspects(const OutputSample *sample, int seed, double tolerance,
                              Suspect *suspects, size_t count) {
  const CliCall *call = sample->call;
  tk_arg args[(unsigned)call->arg_count + 1];
  memcpy(args, call->args, (size_t)call->arg_count * sizeof *args);
  args[call->arg_count] = tk_dither_arg(seed);
  int64_t *positions = allocate(count, sizeof *positions);
  for (size_t i = 0; i < count; i++) positions[i] = sample->positions[suspects[i].index];
  Array dithered = array_create((tk_shape){sample->expected.shape.type, 1, {(int64_t)count}});
  tk_status status = tk_evaluate_elements(call->kernel, args, call->arg_count + 1,
                                          sample->parameter, positions, count, dithered.data);
  if (status == TK_ERROR_BOUNDS) return count; // the noise reached a subscript
  require(status);
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    double moved = error_of(&dithered, i, sample, suspects[i].index);
    if (isinf(moved) || suspects[i].error > tolerance + DITHER_MARGIN * moved)
      suspects[kept++] = suspects[i];
  }
  return kept;
}

// The worst suspect that the kernel's own roundings cannot excuse, or null. A wrong element takes
// every seed, so the worst goes first, alone. The rest go together, since any element of a loop's
// result costs the whole loop.
static const Suspect *find_culprit(const OutputSample *sample, double tolerance, Suspect *suspects,
                                   size_t count) {
  for (size_t done = 0, batch = 1; done < count; done += batch, batch = count - 1) {
    size_t left = batch;
    for (int seed = 1; left && seed <= DITHER_SEEDS; seed++)
      left = narrow_suspects(sample, seed, tolerance, suspects + done, left);
    if (left) return suspects + done;
  }
  return NULL;
}

static void print_agreement(const char *name, const Array *result, size_t checked,
                            const char *margin, size_t excused) {
  size_t total = array_count(result);
  printf("%s agrees with the reference evaluator: checked %s (%s%s)\n", name,
         checked == total ? format("all %zu element%s", total, total == 1 ? "" : "s")
                          : format("a sample of %zu from %zu elements", checked, total),
         margin, excused ? " plus the effect of the kernel's 16-bit roundings" : "");
}

void verify_result(const CliCall *call, int index, const Array *result, const Options *options) {
  const char *name = call_parameter(call, index)->name;
  tk_type type = result->shape.type;
  double tolerance =
      options->tolerance ? options->tolerance : default_tolerance(call, type, options->fast_math);
  OutputSample sample = evaluate_sample(call, index, result);
  sample.typical = root_mean_square(&sample);
  Suspect *suspects = allocate(sample.count, sizeof *suspects);
  size_t count = 0;
  double largest = 0;
  for (size_t i = 0; i < sample.count; i++) {
    double error = error_of(result, (size_t)sample.positions[i], &sample, i);
    if (error > tolerance) suspects[count++] = (Suspect){i, error};
    largest = fmax(largest, error);
  }
  qsort(suspects, count, sizeof *suspects, worst_first);
  const Suspect *culprit = count && (options->tolerance || isinf(largest))
                               ? suspects
                               : find_culprit(&sample, tolerance, suspects, count);
  const char *margin = is_real(type)
                           ? format("largest error %.1e, tolerance %.0e", largest, tolerance)
                           : "compared exactly";
  if (culprit) {
    size_t at = (size_t)sample.positions[culprit->index];
    stop(EXIT_FAULT,
         "%s differs from the reference evaluator in %zu of %zu elements checked (%s)\n"
         "note: %s%s is %s, and should be %s",
         name, count, sample.count, margin, name, spell_place(result, at),
         spell_element(result, at), spell_element(&sample.expected, culprit->index));
  }
  print_agreement(name, result, sample.count, margin, count);
}
