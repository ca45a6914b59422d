#include "compiler/cli/npy.h"

#include "compiler/cli/files.h"
#include "compiler/cli/report.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "CUDA hosts are little-endian");

static const char MAGIC[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof MAGIC - 1, HEADER_ALIGNMENT = 64 };

static const char *const CODES[] = {
    [TK_BOOL] = "b1", [TK_I8] = "i1",  [TK_U8] = "u1",  [TK_I16] = "i2",
    [TK_U16] = "u2",  [TK_I32] = "i4", [TK_U32] = "u4", [TK_I64] = "i8",
    [TK_F16] = "f2",  [TK_F32] = "f4", [TK_F64] = "f8"};

// The header is the text of a Python dictionary.
typedef struct {
  const char *path, *text;
} NpyHeader;

static _Noreturn void damaged(NpyHeader header, const char *key) {
  stop(EXIT_FAULT, "%s is damaged: its header has no valid '%s'", header.path, key);
}

static const char *value_of(NpyHeader header, const char *key) {
  const char *at = strstr(header.text, key);
  if (!at || !(at = strchr(at, ':'))) damaged(header, key);
  return at + 1 + strspn(at + 1, " ");
}

// NumPy's name for the element type, such as "<f4".
static const char *read_descr(NpyHeader header) {
  const char *quoted = value_of(header, "descr");
  if (*quoted == '[') stop(EXIT_FAULT, "%s holds records, not plain numbers", header.path);
  if (*quoted != '\'' && *quoted != '"') damaged(header, "descr");
  return format("%.*s", (int)strcspn(quoted + 1, "'\""), quoted + 1);
}

static tk_type type_of(const char *descr, const char *path) {
  const char *code = descr + strspn(descr, "<>|=");
  if (!strcmp(code, "u8")) return TK_I64;
  if (!strcmp(code, "V2")) return TK_BF16; // ml_dtypes' only type of two bytes
  for (size_t type = 0; type < sizeof CODES / sizeof *CODES; type++)
    if (CODES[type] && !strcmp(code, CODES[type])) return (tk_type)type;
  stop(EXIT_FAULT,
       "%s holds elements of NumPy type '%.16s', which tkc cannot read\n"
       "hint: save booleans, integers, or floats of 16 to 64 bits",
       path, descr);
}

static void read_dimensions(NpyHeader header, tk_shape *shape) {
  const char *at = value_of(header, "shape");
  if (*at++ != '(') damaged(header, "shape");
  for (at += strspn(at, " "); *at != ')'; at += strspn(at, "L, ")) {
    char *end;
    errno = 0;
    long long extent = strtoll(at, &end, 10);
    if (end == at || errno || extent < 0) damaged(header, "shape");
    if (shape->rank == TK_MAX_RANK)
      stop(EXIT_FAULT, "%s has more dimensions than the limit of %d", header.path, TK_MAX_RANK);
    shape->dimensions[shape->rank++] = extent;
    at = end;
  }
}

static bool read_fortran_order(NpyHeader header) {
  const char *order = value_of(header, "fortran_order");
  if (*order != 'T' && *order != 'F') damaged(header, "fortran_order");
  return *order == 'T';
}

static bool holds(const FileBytes *file, size_t at, const char *text) {
  return file->length >= at + strlen(text) && !memcmp(file->bytes + at, text, strlen(text));
}

// Names the formats that are often mistaken for .npy, by their content.
static _Noreturn void refuse_format(const char *path, const FileBytes *file) {
  enum { FIRST_ZIP_NAME = 512, SAFETENSORS_HEADER = 8 };
  size_t front = file->length < FIRST_ZIP_NAME ? file->length : FIRST_ZIP_NAME;
  bool zip = holds(file, 0, "PK\3\4"), old_torch = holds(file, 0, "\x80\2\x8a\n\x6c\xfc");
  const char *kind, *array;
  if (old_torch || (zip && memmem(file->bytes, front, "/data.pkl", strlen("/data.pkl"))))
    kind = "a PyTorch .pt file", array = "torch.load(FILE).numpy()";
  else if (zip && memmem(file->bytes, front, ".npy", strlen(".npy")))
    kind = "a .npz archive", array = "numpy.load(FILE)[NAME]";
  else if (holds(file, SAFETENSORS_HEADER, "{\"") && !file->bytes[SAFETENSORS_HEADER - 1])
    kind = "a .safetensors file", array = "safetensors.numpy.load_file(FILE)[NAME]";
  else
    stop(EXIT_FAULT, "%s is not a .npy file\nhint: write one array with numpy.save", path);
  stop(EXIT_FAULT, "%s is %s, not a .npy file\nhint: write one array with numpy.save(OUT, %s)",
       path, kind, array);
}

// Takes the header off the front of `file`.
static NpyHeader take_header(const char *path, FileBytes *file) {
  const unsigned char *bytes = (const unsigned char *)file->bytes;
  if (file->length < MAGIC_BYTES + 6 || !holds(file, 0, MAGIC)) refuse_format(path, file);
  int version = bytes[MAGIC_BYTES];
  if (version < 1 || version > 3)
    stop(EXIT_FAULT, "%s has .npy version %d, and tkc reads 1 to 3", path, version);
  size_t width = version == 1 ? 2 : 4, start = MAGIC_BYTES + 2 + width, length = 0;
  memcpy(&length, bytes + start - width, width);
  if (length > file->length - start) stop(EXIT_FAULT, "%s is cut short in its header", path);
  char *text = memcpy(allocate(length + 1, 1), bytes + start, length);
  *file = (FileBytes){file->bytes + start + length, file->length - start - length};
  return (NpyHeader){path, text};
}

static void swap_bytes(const Array *array) {
  size_t width = tk_type_bytes(array->shape.type);
  char *element = array->data;
  for (size_t left = array_count(array); left; left--, element += width)
    for (size_t i = 0; i < width / 2; i++) {
      char kept = element[i];
      element[i] = element[width - 1 - i];
      element[width - 1 - i] = kept;
    }
}

static Array from_fortran_order(const Array *array) {
  Array rows = array_create(array->shape);
  size_t width = tk_type_bytes(array->shape.type);
  for (size_t from = 0, count = array_count(array); from < count; from++) {
    size_t to = 0, rest = from;
    for (int d = 0; d < array->shape.rank; d++) {
      size_t extent = (size_t)array->shape.dimensions[d];
      to = to * extent + rest % extent;
      rest /= extent;
    }
    memcpy(rows.data + to * width, array->data + from * width, width);
  }
  return rows;
}

// The language has no u64, so those are read as i64.
static void check_unsigned(const Array *array, const char *path) {
  const uint64_t *values = (const uint64_t *)array->data;
  for (size_t at = 0, count = array_count(array); at < count; at++)
    if (values[at] > INT64_MAX)
      stop(EXIT_FAULT, "%s holds %llu at %s, which does not fit i64", path,
           (unsigned long long)values[at], spell_place(array, at));
}

Array npy_read(const char *path) {
  FileBytes file = read_file(path, PTRDIFF_MAX);
  if (!file.bytes) exit(EXIT_FAULT);
  Array array = {.data = file.bytes};
  NpyHeader header = take_header(path, &file);
  const char *descr = read_descr(header);
  array.shape.type = type_of(descr, path);
  read_dimensions(header, &array.shape);
  if (array_count(&array) > file.length / tk_type_bytes(array.shape.type))
    stop(EXIT_FAULT, "%s is cut short: %zu bytes are too few for %s", path, file.length,
         spell_shape(&array));
  // Not every writer pads the header, so the elements may be misaligned where they lie.
  memmove(array.data, file.bytes, array_bytes(&array));
  if (*descr == '>') swap_bytes(&array);
  if (read_fortran_order(header)) array = from_fortran_order(&array);
  if (strstr(descr, "u8")) check_unsigned(&array, path);
  return array;
}

static FileBytes make_header(const tk_shape *shape) {
  const char *text =
      format("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
             tk_type_bytes(shape->type) == 1 ? '|' : '<', CODES[shape->type],
             spell_dimensions(shape->dimensions, shape->rank), shape->rank == 1 ? "," : "");
  int start = MAGIC_BYTES + 4, used = start + (int)strlen(text);
  int length = (used / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - start;
  char *bytes =
      format("%s%c%c%c%c%-*s\n", MAGIC, 1, 0, length % 256, length / 256, length - 1, text);
  return (FileBytes){bytes, (size_t)start + (size_t)length};
}

void npy_write(const char *path, const Array *array) {
  tk_type type = array->shape.type;
  Array stored = type == TK_BF16 || type == TK_F8E4M3 || type == TK_F8E5M2
                     ? array_as(array, TK_F32, path)
                     : *array;
  stage_file(path, make_header(&stored.shape), (FileBytes){stored.data, array_bytes(&stored)});
}
