#include "compiler/ir/minifloat.h"

#include <math.h>

Minifloat minifloat_of(Type type) {
  return type == TYPE_F8E4M3 ? (Minifloat){4, 3, 0x7e, false} : (Minifloat){5, 2, 0x7b, true};
}

static unsigned sign_bit(Minifloat format) {
  return 1U << (format.exponent_bits + format.fraction_bits);
}

// The exponent of the least normal value, which subnormal ones share.
static int least_exponent(Minifloat format) { return 2 - (1 << (format.exponent_bits - 1)); }

unsigned minifloat_bits(Minifloat format, double value) {
  if (isnan(value)) return sign_bit(format) - 1;
  double size = fmin(fabs(value), minifloat_value(format, format.largest));
  int least = least_exponent(format), exponent = size < ldexp(1, least) ? least : ilogb(size);
  unsigned units = (unsigned)nearbyint(ldexp(size, format.fraction_bits - exponent));
  return (signbit(value) ? sign_bit(format) : 0) |
         (((unsigned)(exponent - least) << format.fraction_bits) + units);
}

double minifloat_value(Minifloat format, unsigned bits) {
  unsigned size = bits & (sign_bit(format) - 1), field = size >> format.fraction_bits;
  double sign = bits & sign_bit(format) ? -1 : 1;
  if (size > format.largest)
    return format.has_infinity && size == format.largest + 1 ? sign * INFINITY : NAN;
  unsigned doublings = field ? field - 1 : 0, units = size - (doublings << format.fraction_bits);
  return sign * ldexp(units, least_exponent(format) + (int)doublings - format.fraction_bits);
}
