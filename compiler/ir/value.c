#include "compiler/ir/value.h"

#include "compiler/ir/minifloat.h"

#include <math.h>
#include <string.h>

static Value integer(int64_t value) { return (Value){.integer = value}; }
static Value real(double value) { return (Value){.real = value}; }

static int64_t wrap(uint64_t bits, Type type) {
  switch (type) {
  case TYPE_BOOL: return (int64_t)(bits & 1);
  case TYPE_I8: return (int8_t)bits;
  case TYPE_U8: return (uint8_t)bits;
  case TYPE_I16: return (int16_t)bits;
  case TYPE_U16: return (uint16_t)bits;
  case TYPE_I32: return (int32_t)bits;
  case TYPE_U32: return (uint32_t)bits;
  default: return (int64_t)bits;
  }
}

static uint64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return -(uint64_t)a;
  return (uint64_t)(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

// The low bits of the result.
static uint64_t integer_result(Op op, Type type, int64_t a, int64_t b) {
  uint64_t x = (uint64_t)a, y = (uint64_t)b, width = 8 * (uint64_t)type_info[type].bytes;
  switch (op) {
  case OP_NEGATE: return -x;
  case OP_ADD: return x + y;
  case OP_SUBTRACT: return x - y;
  case OP_MULTIPLY: return x * y;
  case OP_FLOOR_DIVIDE: return floor_divide(a, b);
  case OP_MODULO: return b ? x - floor_divide(a, b) * y : 0;
  case OP_NOT:
  case OP_BIT_NOT: return ~x;
  case OP_AND:
  case OP_BIT_AND: return x & y;
  case OP_OR:
  case OP_BIT_OR: return x | y;
  case OP_BIT_XOR: return x ^ y;
  case OP_SHIFT_LEFT: return y < width ? x << y : 0;
  case OP_SHIFT_RIGHT: return (uint64_t)(a >> (y < width ? y : 63));
  case OP_ABS: return a < 0 ? -x : x;
  case OP_MIN: return a < b ? x : y;
  default: return a > b ? x : y;
  }
}

static double reciprocal_root(double x) { return 1 / sqrt(x); }
static double sigmoid(double x) { return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)); }

// Plain lgamma writes the sign to a global.
static double log_gamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

static double (*const of_one_float[OP_COUNT])(double) = {
    [OP_ABS] = fabs,      [OP_SQRT] = sqrt,       [OP_RSQRT] = reciprocal_root,
    [OP_CBRT] = cbrt,     [OP_EXP] = exp,         [OP_EXP2] = exp2,
    [OP_EXP10] = exp10,   [OP_EXPM1] = expm1,     [OP_LOG] = log,
    [OP_LOG2] = log2,     [OP_LOG10] = log10,     [OP_LOG1P] = log1p,
    [OP_SIN] = sin,       [OP_COS] = cos,         [OP_TAN] = tan,
    [OP_ASIN] = asin,     [OP_ACOS] = acos,       [OP_ATAN] = atan,
    [OP_SINH] = sinh,     [OP_COSH] = cosh,       [OP_TANH] = tanh,
    [OP_ASINH] = asinh,   [OP_ACOSH] = acosh,     [OP_ATANH] = atanh,
    [OP_ERF] = erf,       [OP_ERFC] = erfc,       [OP_LGAMMA] = log_gamma,
    [OP_TGAMMA] = tgamma, [OP_SIGMOID] = sigmoid, [OP_FLOOR] = floor,
    [OP_CEIL] = ceil,     [OP_TRUNC] = trunc,     [OP_ROUND] = nearbyint,
};

// Rounding this to f32 gives what f32 arithmetic does, since a double has over twice the digits.
static double real_result(Op op, double a, double b) {
  switch (op) {
  case OP_NEGATE: return -a;
  case OP_ADD: return a + b;
  case OP_SUBTRACT: return a - b;
  case OP_MULTIPLY: return a * b;
  case OP_DIVIDE: return a / b;
  case OP_MIN: return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;
  case OP_MAX: return isnan(a) || a > b || (a == b && signbit(b)) ? a : b;
  case OP_POW: return pow(a, b);
  case OP_ATAN2: return atan2(a, b);
  case OP_MIN_NUMBER: return fmin(a, b);
  case OP_MAX_NUMBER: return fmax(a, b);
  case OP_HYPOT: return hypot(a, b);
  case OP_COPYSIGN: return copysign(a, b);
  default: return of_one_float[op](a);
  }
}

static bool compare(Op op, Type type, Value a, Value b) {
  bool floats = type_is_float(type);
  bool less = floats ? a.real < b.real : a.integer < b.integer;
  bool greater = floats ? a.real > b.real : a.integer > b.integer;
  bool equal = floats ? a.real == b.real : a.integer == b.integer;
  switch (op) {
  case OP_LESS: return less;
  case OP_LESS_EQUAL: return less || equal;
  case OP_GREATER: return greater;
  case OP_GREATER_EQUAL: return greater || equal;
  case OP_EQUAL: return equal;
  default: return !equal;
  }
}

Value value_apply(Op op, Type type, const Value *operands) {
  Value a = operands[0], b = operands[op_info[op].operands > 1];
  if (op_info[op].form == FORM_COMPARISON) return integer(compare(op, type, a, b));
  if (!type_is_float(type))
    return integer(wrap(integer_result(op, type, a.integer, b.integer), type));
  switch (op) {
  case OP_IS_NAN: return integer(isnan(a.real) != 0);
  case OP_IS_INF: return integer(isinf(a.real) != 0);
  case OP_IS_FINITE: return integer(isfinite(a.real) != 0);
  case OP_FMA:
    return real(type == TYPE_F32 ? fmaf((float)a.real, (float)b.real, (float)operands[2].real)
                                 : fma(a.real, b.real, operands[2].real));
  default: {
    double result = real_result(op, a.real, b.real);
    return real(type == TYPE_F32 ? (float)result : result);
  }
  }
}

// To nearest even in one step: going through f32 would round twice.
static double round_to_half(double value, Type type) {
  if (!isfinite(value) || value == 0) return value;
  bool brain = type == TYPE_BF16;
  int least = brain ? -126 : -14, exponent = ilogb(value);
  double unit = ldexp(1, (exponent < least ? least : exponent) - (brain ? 7 : 10));
  double rounded = nearbyint(value / unit) * unit;
  return fabs(rounded) < (brain ? 0x1p128 : 0x1p16) ? rounded : copysign(INFINITY, value);
}

// Digits that a double cannot hold leave a mark in one that it can, so a later rounding sees them.
static double widen_for_rounding(int64_t value) {
  const int64_t exact = (int64_t)1 << 53, lost = 0x7ff;
  if (value >= -exact && value <= exact) return (double)value;
  return (double)(value & lost ? (value & ~lost) | (lost + 1) : value);
}

static int64_t saturate(double value, Type type) {
  if (isnan(value)) return 0;
  if (value <= (double)type_info[type].lowest) return type_info[type].lowest;
  return value >= (double)type_info[type].highest ? type_info[type].highest : (int64_t)value;
}

Value value_cast(Value value, Type from, Type to) {
  bool from_float = type_is_float(from);
  if (to == TYPE_BOOL) return integer(from_float ? value.real != 0 : value.integer != 0);
  if (!type_is_float(to))
    return integer(from_float ? saturate(value.real, to) : wrap((uint64_t)value.integer, to));
  if (to == TYPE_F64) return from_float ? value : real((double)value.integer);
  double wide = from_float ? value.real : widen_for_rounding(value.integer);
  if (type_is_f8(to))
    return real(minifloat_value(minifloat_of(to), minifloat_bits(minifloat_of(to), wide)));
  return real(to == TYPE_F32 ? (float)wide : round_to_half(wide, to));
}

// An element's bytes, which CUDA's hosts all keep least significant first.
typedef union {
  uint64_t bits;
  float single;
} ElementBytes;

// With 112 taken from its exponent, an f32 has the bits of the equal f16, subnormal ones too.
static double from_f16(uint64_t bits) {
  ElementBytes element = {.bits = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13};
  if ((bits & 0x7c00) == 0x7c00) element.bits |= 0x7f800000;
  return element.single * 0x1p112;
}

static uint64_t half_bits(double value, Type type) {
  if (isnan(value)) return 0x7fff;
  ElementBytes element = {.bits = 0};
  element.single = (float)(type == TYPE_F16 ? value * 0x1p-112 : value);
  if (type == TYPE_BF16) return element.bits >> 16;
  return (element.bits >> 16 & 0x8000) | (isinf(value) ? 0x7c00 : element.bits >> 13 & 0x7fff);
}

#define LOAD(Bits, address) (*(Bits *)memcpy(&(Bits){0}, address, sizeof(Bits)))

Value value_load(const void *element, Type type) {
  switch (type) {
  case TYPE_BOOL: return integer(LOAD(uint8_t, element) != 0);
  case TYPE_I8:
  case TYPE_U8: return integer(wrap(LOAD(uint8_t, element), type));
  case TYPE_I16:
  case TYPE_U16: return integer(wrap(LOAD(uint16_t, element), type));
  case TYPE_I32:
  case TYPE_U32: return integer(wrap(LOAD(uint32_t, element), type));
  case TYPE_F16: return real(from_f16(LOAD(uint16_t, element)));
  case TYPE_BF16:
    return real((ElementBytes){.bits = (uint64_t)LOAD(uint16_t, element) << 16}.single);
  case TYPE_F8E4M3:
  case TYPE_F8E5M2: return real(minifloat_value(minifloat_of(type), LOAD(uint8_t, element)));
  case TYPE_F32: return real(LOAD(float, element));
  default: return LOAD(Value, element);
  }
}

void value_store(void *element, Type type, Value value) {
  ElementBytes stored = {.bits = (uint64_t)value.integer};
  if (type == TYPE_F32) stored.single = (float)value.real;
  if (type_is_half(type)) stored.bits = half_bits(value.real, type);
  if (type_is_f8(type)) stored.bits = minifloat_bits(minifloat_of(type), value.real);
  memcpy(element, &stored, (size_t)type_info[type].bytes);
}
