#include "tests/shim/matrices.h"

#include "tests/shim/grid.h"

#include <stdbool.h>
#include <string.h>

enum { WARP = 32, ROWS = 16, MOST_COLUMNS = 256, ROW_WORDS = 8, ROW_BYTES = 4 * ROW_WORDS };

// Waits for the warp. The first lane to wake gets every lane's `own`, and works for them all.
static bool leads_warp(const ShimHost *host, const void *own, const void *all[WARP]) {
  static const void *waiting[LARGEST_CLUSTER][MOST_THREADS];
  const void **lanes = &waiting[host->cluster_rank][host->thread.x - host->lane];
  lanes[host->lane] = own;
  if (host->meet_warp(~0U, 1, 0).ballot != ~0U) host->fault("a matrix lacks some of its lanes");

  if (!lanes[host->lane]) return false; // another has done the work
  memcpy(all, lanes, WARP * sizeof *lanes);
  memset(lanes, 0, WARP * sizeof *lanes);
  return true;
}

static char *shared_bytes(const ShimHost *host, char *memory, unsigned address, unsigned bytes) {
  if ((size_t)address + bytes > host->dynamic_bytes)
    host->fault("a matrix is outside shared memory");
  return memory + address;
}

static char *own_memory(const ShimHost *host) { return host->shared(NULL, 1, 16); }

static unsigned swizzle(unsigned address, unsigned row_bytes) {
  return row_bytes ? address ^ (address >> 7 & (row_bytes / 16 - 1)) << 4 : address;
}

// An operand's elements along K, for one row or column of the result.
typedef union {
  float floats[ROW_BYTES];
  int integers[ROW_BYTES];
} Row;

static void read_shared_row(const ShimHost *host, const ShimOperand *operand, unsigned row,
                            unsigned words[ROW_WORDS]) {
  unsigned first = (operand->descriptor & 0x3fff) << 4;
  unsigned tile = (operand->descriptor >> 16 & 0x3fff) << 4;
  char *memory = own_memory(host);
  for (unsigned byte = 0; byte < ROW_BYTES; byte += 2) {
    unsigned offset =
        operand->is_transposed ? row / 64 * tile + byte * 64 + row % 64 * 2 : row * 128 + byte;
    memcpy((char *)words + byte, shared_bytes(host, memory, swizzle(first + offset, 128), 2), 2);
  }
}

static void decode(ShimElement element, const unsigned words[ROW_WORDS], Row *row) {
  for (int k = 0; k < ROW_BYTES / element.bytes; k++) {
    unsigned bits = words[k * element.bytes / 4] >> k * element.bytes % 4 * 8;
    if (element.value)
      row->floats[k] = element.value(bits);
    else if (element.bytes == 4) // cut to TF32
      row->integers[k] = (int)(bits >> 13 << 13);
    else
      row->integers[k] = (int)(bits & 0xff) - (element.is_signed && bits & 0x80 ? 0x100 : 0);
  }
}

static void add_dot(void *sum, ShimElement element, const Row *a, const Row *b) {
  if (element.value) {
    float total = *(float *)sum;
    for (int k = 0; k < ROW_BYTES / element.bytes; k += 2)
      total += a->floats[k] * b->floats[k] + a->floats[k + 1] * b->floats[k + 1];
    *(float *)sum = total;
  } else if (element.bytes == 4) {
    for (int k = 0; k < ROW_WORDS; k++) *(float *)sum += a->floats[k] * b->floats[k];
  } else {
    for (int k = 0; k < ROW_BYTES; k++) *(unsigned *)sum += a->integers[k] * b->integers[k];
  }
}

void matrices_multiply(const ShimHost *host, const ShimProduct *own) {
  static Row rows[ROWS], columns[MOST_COLUMNS];
  const ShimProduct *all[WARP];
  if (!leads_warp(host, own, (const void **)all)) return;
  unsigned words[ROW_WORDS];
  for (int row = 0; row < ROWS; row++) {
    for (int k = 0; own->a.words && k < ROW_WORDS; k++)
      words[k] = all[row % 8 * 4 + k % 4]->a.words[row / 8 + k / 4 * 2];
    if (!own->a.words)
      read_shared_row(host, &own->a, host->thread.x / WARP % 4 * ROWS + row, words);
    decode(own->a.element, words, &rows[row]);
  }
  for (int column = 0; column < 2 * own->count; column++) {
    for (int k = 0; own->b.words && k < ROW_WORDS; k++)
      words[k] = all[column * 4 + k % 4]->b.words[k / 4];
    if (!own->b.words) read_shared_row(host, &own->b, column, words);
    decode(own->b.element, words, &columns[column]);
  }
  for (int lane = 0; lane < WARP; lane++) {
    const ShimProduct *each = all[lane];
    if (each->a.descriptor != own->a.descriptor || each->b.descriptor != own->b.descriptor)
      host->fault("a warp's lanes give different descriptors");
    if (!each->adds) memset(each->sums, 0, own->count * sizeof(float));
    for (int i = 0; i < own->count; i++)
      add_dot((float *)each->sums + i, own->a.element, &rows[lane / 4 + i / 2 % 2 * 8],
              &columns[i / 4 * 8 + lane % 4 * 2 + i % 2]);
  }
}

static void move(void *outside, void *shared, size_t bytes, bool to_shared) {
  memcpy(to_shared ? shared : outside, to_shared ? outside : shared, bytes);
}

void matrices_move(const ShimHost *host, const ShimMatrices *own) {
  const ShimMatrices *all[WARP];
  if (own->address % 16) host->fault("a matrix's row is not aligned");
  if (!leads_warp(host, own, (const void **)all)) return;
  char *memory = own_memory(host);
  for (int row = 0; row < WARP; row++) {
    char *elements = shared_bytes(host, memory, all[row]->address, 16);
    for (int column = 0; column < 8; column++, elements += 2) {
      int across = own->is_transposed ? column : row % 8;
      int along = own->is_transposed ? row % 8 : column;
      unsigned *word = &all[4 * across + along / 2]->words[row / 8];
      move((unsigned short *)word + along % 2, elements, 2, own->to_shared);
    }
  }
}

// The element at `place` in the box, or null if that is outside the tensor.
static char *element_at(const ShimBox *box, const unsigned *place) {
  char *element = box->map.first;
  for (int d = 0; d < box->map.rank; d++) {
    long long at = box->corner[d] + (long long)place[d];
    if (at < 0 || at >= box->map.extents[d]) return NULL;
    element += at * box->map.strides[d];
  }
  return element;
}

static bool advance(const ShimTensorMap *map, unsigned *place) {
  for (int d = 0; d < map->rank; place[d++] = 0)
    if ((place[d] += map->steps[d]) < map->box[d]) return true;
  return false;
}

int matrices_move_box(const ShimHost *host, const ShimBox *box) {
  const ShimTensorMap *map = &box->map;
  if (!map->first || box->address % 128) host->fault("a box has a blank map, or is not aligned");
  if (box->corner[0] * map->element_bytes % 16) host->fault("a box does not start at 16 bytes");
  if (!box->to_shared && map->extents[0] * map->element_bytes % 16)
    host->fault("a store is clipped only at 16 bytes");
  unsigned place[5] = {0}, moved = 0;
  do {
    unsigned address = swizzle(box->address + moved, map->swizzle_bytes);
    char *shared = shared_bytes(host, box->memory, address, map->element_bytes);
    char *element = element_at(box, place);
    if (element)
      move(element, shared, map->element_bytes, box->to_shared);
    else if (box->to_shared)
      memset(shared, 0, map->element_bytes);
    moved += map->element_bytes;
  } while (advance(map, place));
  return (int)moved;
}
