// What the tests of tkc.h share. Check runs each test in a process of its own.
#ifndef TKC_TESTS_API_SUPPORT_H
#define TKC_TESTS_API_SUPPORT_H

#include "compiler/api/tkc.h"
#include "runtime/base/arena.h"

#include <check.h>
#include <string.h>

// scale(a, x[M, N]) -> y; gather(x[N], ids[M]) -> y, which checks bounds; and reverse(inout a[N]),
// which needs scratch if it may be too long for one block.
extern const char test_kernels[];
#define ANY_LENGTH tk_dynamic_arg("N")

#define CPU ((DLDevice){kDLCPU, 0})
#define GPU(number) ((DLDevice){kDLCUDA, number})

// An argument that lasts as long as the enclosing block. A shape or strides go in parentheses.
#define UNWRAP(...) __VA_ARGS__
#define NUMBERS(list) ((int64_t[]){UNWRAP list})
#define STRIDED(where, type, memory, extents, steps)                                               \
  tk_tensor_arg(&(DLTensor){(void *)(memory), where, sizeof NUMBERS(extents) / sizeof(int64_t),    \
                            tk_type_to_dlpack(type), NUMBERS(extents), steps, 0})
#define TENSOR(where, type, memory, ...) STRIDED(where, type, memory, (__VA_ARGS__), NULL)

// Stands for the array of arguments and its count.
#define ARGS(...) (tk_arg[]){__VA_ARGS__}, sizeof((tk_arg[]){__VA_ARGS__}) / sizeof(tk_arg)

#define OK(call) expect_status(call, TK_OK, "", __FILE__, __LINE__)

// `words` is part of the message.
#define FAILS(call, status, words) expect_status(call, status, words, __FILE__, __LINE__)
#define REFUSED(call, words) FAILS(call, TK_ERROR_ARGUMENT, words)

void expect_status(tk_status got, tk_status wanted, const char *words, const char *file, int line);

// A kernel of `source`, whose program lasts until end_api_test.
tk_kernel *kernel_of(const char *source, const char *name);

// Device memory that holds a copy of `data`, or zeros if that is null. It lasts until end_api_test.
void *upload(int device, const void *data, size_t bytes);
void expect_floats(int device, const void *memory, const float *expected, int count);

// A fixture that gives the test an empty cache, at test_folder()/cache.
void start_api_test(void);
void end_api_test(void);
const char *test_folder(void);

// A function of the driver that the test is using, fake or real.
void *driver_symbol(const char *name);
#define DRIVER(name, ...) ((int (*)(__VA_ARGS__))driver_symbol(#name))

// Makes tkc find the host shim in place of the driver, NVRTC and NVML.
void use_shim(void);
#define SHIM(name) ((__typeof__(name) *)driver_symbol(#name))

// Adds a case with that fixture.
TCase *add_api_case(Suite *suite, const char *name, bool on_shim);

#endif
