#include "runtime/tensor_map.h"

#include <inttypes.h>

// Coordinates are ints, and a box may start past the end.
enum { LONGEST_EXTENT = 0x7fff0000 };

tk_status tensor_map_encode(CUtensorMap *encoded, const TensorMap *map, uintptr_t address,
                            const Call *call) {
  uint64_t extents[MAX_MAP_RANK], strides[MAX_MAP_RANK];
  unsigned box[MAX_MAP_RANK], steps[MAX_MAP_RANK];
  for (int d = 0; d < map->rank; d++) {
    int64_t extent = formula_value(map->dimensions[d].extent, call);
    if (extent <= 0) {
      *encoded = (CUtensorMap){0};
      return TK_OK;
    }
    if (extent > LONGEST_EXTENT)
      return fail(TK_ERROR_OUT_OF_RESOURCES,
                  "a dimension of %" PRId64 " elements is too long to be left dynamic on the "
                  "tensor cores; the most is %d",
                  extent, LONGEST_EXTENT);
    extents[d] = extent;
    strides[d] = formula_value(map->dimensions[d].stride, call);
    box[d] = map->dimensions[d].box;
    steps[d] = map->dimensions[d].step;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address on the device
  void *first = (void *)(address + formula_value(map->offset, call));
  return CU(cuTensorMapEncodeTiled, encoded, tensor_map_type(map), map->rank, first, extents,
            strides + 1, box, steps, 0, tensor_map_swizzle(map), tensor_map_promotion(map), 0);
}
