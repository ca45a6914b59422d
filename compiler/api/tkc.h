/* libtkc: compiles kernels written in index notation to CUDA, and launches them.
 *
 *   tk_program *program;
 *   tk_kernel *softmax;
 *   if (tk_program_create(source, "softmax.tk", NULL, &program) != TK_OK ||
 *       tk_program_kernel(program, "softmax", &softmax) != TK_OK)
 *     return fail(tk_last_error());
 *
 *   tk_arg args[] = {tk_tensor_arg(&x), tk_tensor_arg(&y)};
 *   if (tk_launch(softmax, args, 2, stream) != TK_OK)
 *     return fail(tk_last_error());
 *
 * Errors.    A call that can fail returns a tk_status; tk_last_error says why. The library never
 *            exits, and prints only a bounds error that nothing has taken when the process ends.
 * Bounds.    A launch that goes outside a tensor spoils its own outputs, and harms nothing else.
 *            Once it has run, the next launch, copy, fill or wait on its device fails with
 *            TK_ERROR_BOUNDS, even if its program is gone. A wait, or a copy to or from the host,
 *            has then done its work; any other call has done nothing. If that call was for another
 *            stream, the next wait or host copy on the launch's own stream fails too.
 * Ownership. What a `create`, `compile` or `load` gives you, you destroy; destroying null does
 *            nothing. Kernels, plans and their descriptions belong to their program. The library
 *            keeps no pointer of yours after a call returns.
 * Threads.   Any handle may be used by many threads at once, until it is destroyed.
 * CUDA.      The driver and NVRTC are loaded on first use. A `device` is a GPU's number. Work goes
 *            to the thread's current context if that is on the device, and otherwise to the
 *            device's primary context, which the CUDA runtime uses too. The current context is
 *            left as it was found.
 * Growth.    A struct that starts with `struct_size` may gain members: set that to its sizeof, and
 *            zero the members that you do not use. One that the library owns may gain them too.
 */
#ifndef TKC_H
#define TKC_H

#include "tkc_status.h"

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TK_VERSION "0.1.0"
#define TK_MAX_RANK 16

typedef struct tk_program tk_program;
typedef struct tk_kernel tk_kernel;
typedef struct tk_plan tk_plan;

/* A CUstream or a cudaStream_t, with no cast. Null is the default stream. */
typedef struct CUstream_st *tk_stream;

/* The version of the library that is running. */
const char *tk_version(void);

/* Why this thread's latest failed call failed; valid until its next one. An error in a program is
 * "FILE:LINE:COLUMN: error: ..." with the line marked, and anything else is one sentence. */
const char *tk_last_error(void);

/* The CUresult or nvrtcResult behind that failure, or 0 if no CUDA call caused it. */
int tk_last_cuda_code(void);

/* Whether that failure was the bounds error of another stream, so that the call can be repeated. */
bool tk_last_error_is_foreign(void);

/* Frees text that a call has given you. */
void tk_free(void *text);

/* ---- Element types ---------------------------------------------------------------------------*/

typedef enum tk_type {
  TK_NO_TYPE = -1,
  TK_BOOL, /* one byte, 0 or 1; DLPack's code 6 */
  TK_I8,
  TK_U8,
  TK_I16,
  TK_U16,
  TK_I32,
  TK_U32,
  TK_I64,
  TK_F16,
  TK_BF16,
  TK_F32,
  TK_F64,
  TK_F8E4M3, /* float8_e4m3fn of DLPack and PyTorch */
  TK_F8E5M2
} tk_type;

const char *tk_type_name(tk_type type);  /* "bf16"; null if it is no type */
tk_type tk_type_named(const char *name); /* TK_NO_TYPE if there is none */
size_t tk_type_bytes(tk_type type);
DLDataType tk_type_to_dlpack(tk_type type);
tk_type tk_type_from_dlpack(DLDataType type); /* TK_NO_TYPE if tkc lacks it */

/* Converts packed elements in host memory as a store would. It is an error if an integer does not
 * fit, or if the language would need a written cast: float to integer, or number to bool. */
tk_status tk_convert(void *to, tk_type to_type, const void *from, tk_type from_type, size_t count);

/* ---- Programs: these need no GPU -------------------------------------------------------------*/

typedef struct tk_program_options {
  size_t struct_size;
  size_t source_length; /* in bytes; 0 if the source ends at its first NUL */
  bool fast_math;
  int64_t deterministic; /* if not 0, only an update that the source has is summed by atomics */
} tk_program_options;

/* Parses and checks `source`. Messages call it `name`. `options` may be null. */
tk_status tk_program_create(const char *source, const char *name, const tk_program_options *options,
                            tk_program **program);

/* Call it before you destroy a CUDA context that the program ran in. Code that was captured in a
 * CUDA graph stays loaded, so the graph may outlive the program. */
void tk_program_destroy(tk_program *program);

/* Each warning ends with a line end; "" if there are none. */
const char *tk_program_warnings(const tk_program *program);

tk_status tk_program_kernel(const tk_program *program, const char *name, tk_kernel **kernel);
int tk_program_kernel_count(const tk_program *program);
tk_kernel *tk_program_kernel_at(const tk_program *program, int index); /* null past the last */

/* ---- Reflection ------------------------------------------------------------------------------*/

typedef struct tk_kernel_info {
  const char *name;
  const char *signature; /* "scale[T](x: T[N], a: f32) -> (y: T[N])" */
  int parameter_count;   /* outputs come last */
  int size_count;
  int type_variable_count;
  const char *const *sizes;
  const char *const *type_variables;
} tk_kernel_info;

typedef enum tk_role { TK_SCALAR, TK_INPUT, TK_INOUT, TK_OUTPUT } tk_role;

typedef struct tk_parameter {
  const char *name;
  tk_role role;
  tk_type type;      /* TK_NO_TYPE if it is declared with a type variable */
  int type_variable; /* its place in the kernel's list, or -1 */
  int rank;
  const char *const *dimensions; /* as text: "N", "2 * R", "...M" */
  /* The dimension that is declared with `...`, or -1. A tensor has any number of axes in its place,
   * so its rank is from `rank - 1` to TK_MAX_RANK. tk_infer gives the whole shape. */
  int axes_dimension;
} tk_parameter;

const tk_kernel_info *tk_kernel_describe(const tk_kernel *kernel);
const tk_parameter *tk_kernel_parameter(const tk_kernel *kernel,
                                        int index); /* null past the last */

/* ---- Arguments -------------------------------------------------------------------------------
 *
 * Every call on a kernel takes one array. It holds a value for each parameter in declared order,
 * and any settings, which may stand anywhere. Make the entries with the functions below. */

/* Gives device memory, aligned to 256 bytes, that stays valid for work queued on the launch's
 * stream during the call; or null if there is none. */
typedef void *tk_allocator(size_t bytes, void *context);

/* Told when a call starts to compile, and when it has finished: the time to let go of a lock. */
typedef void tk_compile_hook(bool starting, void *context);

/* Asked on the calling thread, every few milliseconds of an evaluation. True stops it. */
typedef bool tk_interrupt_hook(void *context);

typedef enum tk_arg_kind {
  TK_ARG_NONE,
  TK_ARG_TENSOR,
  TK_ARG_INT,
  TK_ARG_FLOAT,
  TK_ARG_BOOL,
  TK_ARG_SIZE = 64, /* settings start here */
  TK_ARG_TYPE,
  TK_ARG_DYNAMIC,
  TK_ARG_WORKSPACE,
  TK_ARG_ALLOCATOR,
  TK_ARG_COMPILE_HOOK,
  TK_ARG_INTERRUPT,
  TK_ARG_DITHER,
  TK_ARG_STATIC,
  TK_ARG_BOUNDS
} tk_arg_kind;

typedef struct tk_bounds {
  int64_t least, most; /* both are included */
} tk_bounds;

typedef struct tk_arg {
  tk_arg_kind kind;
  const char *name;
  union {
    const DLTensor *tensor;
    int64_t integer;
    double real;
    tk_type type;
    tk_bounds bounds;
    struct {
      void *data;
      size_t bytes;
    } workspace;
    struct {
      tk_allocator *allocate;
      void *context;
    } allocator;
    struct {
      tk_compile_hook *call;
      void *context;
    } hook;
    struct {
      tk_interrupt_hook *call;
      void *context;
    } interrupt;
  } as;
} tk_arg;

static inline tk_arg tk_blank_arg(tk_arg_kind kind, const char *name) {
  tk_arg arg = {kind, name, {NULL}};
  return arg;
}

/* Leaves a parameter out, in the calls that allow it. So does ending the array early. */
static inline tk_arg tk_no_arg(void) { return tk_blank_arg(TK_ARG_NONE, NULL); }

/* Any strides will do: null, zero and negative too. Element 0 is aligned to its own size. A tensor
 * that is written may share no element with itself or another argument. */
static inline tk_arg tk_tensor_arg(const DLTensor *tensor) {
  tk_arg arg = tk_blank_arg(TK_ARG_TENSOR, NULL);
  arg.as.tensor = tensor;
  return arg;
}

/* Scalars are converted by the rules of tk_convert, but a finite one may not become infinite. */
static inline tk_arg tk_int_arg(int64_t value) {
  tk_arg arg = tk_blank_arg(TK_ARG_INT, NULL);
  arg.as.integer = value;
  return arg;
}

static inline tk_arg tk_float_arg(double value) {
  tk_arg arg = tk_blank_arg(TK_ARG_FLOAT, NULL);
  arg.as.real = value;
  return arg;
}

static inline tk_arg tk_bool_arg(bool value) {
  tk_arg arg = tk_blank_arg(TK_ARG_BOOL, NULL);
  arg.as.integer = value;
  return arg;
}

/* Setting: gives a size. One that is not given is solved from the inputs' shapes. */
static inline tk_arg tk_size_arg(const char *name, int64_t value) {
  tk_arg arg = tk_blank_arg(TK_ARG_SIZE, name);
  arg.as.integer = value;
  return arg;
}

/* Setting: gives a type variable. One that is not given is its first input tensor's type. */
static inline tk_arg tk_type_arg(const char *name, tk_type type) {
  tk_arg arg = tk_blank_arg(TK_ARG_TYPE, name);
  arg.as.type = type;
  return arg;
}

/* Setting: leaves a size to run time, so that one compilation serves each class of its values. A
 * size with no such mark is fixed for its first few values, and then becomes dynamic by itself. */
static inline tk_arg tk_dynamic_arg(const char *name) { return tk_blank_arg(TK_ARG_DYNAMIC, name); }

/* Setting: the same, for values from `least` to `most` alone. Any other is an error. */
static inline tk_arg tk_bounds_arg(const char *name, int64_t least, int64_t most) {
  tk_arg arg = tk_blank_arg(TK_ARG_BOUNDS, name);
  arg.as.bounds.least = least;
  arg.as.bounds.most = most;
  return arg;
}

/* Setting: compiles for each value of a size, however many there are. */
static inline tk_arg tk_static_arg(const char *name) { return tk_blank_arg(TK_ARG_STATIC, name); }

/* Setting: scratch memory for a launch, aligned to 256 bytes. With neither this nor an allocator,
 * a launch that needs scratch takes it from a stream-ordered pool; on a GPU without pools it
 * allocates, and waits to free. */
static inline tk_arg tk_workspace_arg(void *data, size_t bytes) {
  tk_arg arg = tk_blank_arg(TK_ARG_WORKSPACE, NULL);
  arg.as.workspace.data = data;
  arg.as.workspace.bytes = bytes;
  return arg;
}

/* Setting: where a launch gets its scratch. It is called at most once, and only if there is need.
 */
static inline tk_arg tk_allocator_arg(tk_allocator *allocate, void *context) {
  tk_arg arg = tk_blank_arg(TK_ARG_ALLOCATOR, NULL);
  arg.as.allocator.allocate = allocate;
  arg.as.allocator.context = context;
  return arg;
}

/* Setting: unless 0, seeds noise of one rounding error in each 16-bit rounding that
 * tk_evaluate_elements makes on the way, or that a GPU may make in a loop's products. That shows
 * how far those roundings can move a result. */
static inline tk_arg tk_dither_arg(int64_t seed) {
  tk_arg arg = tk_blank_arg(TK_ARG_DITHER, NULL);
  arg.as.integer = seed;
  return arg;
}

/* Setting: a hook for tk_launch and tk_prepare, which a warm call never reaches. */
static inline tk_arg tk_compile_hook_arg(tk_compile_hook *call, void *context) {
  tk_arg arg = tk_blank_arg(TK_ARG_COMPILE_HOOK, NULL);
  arg.as.hook.call = call;
  arg.as.hook.context = context;
  return arg;
}

/* Setting: a hook for tk_evaluate and tk_evaluate_elements. If it stops one, that fails with
 * TK_ERROR_INTERRUPTED: the inouts are as they were, and the outputs are partly written. */
static inline tk_arg tk_interrupt_arg(tk_interrupt_hook *call, void *context) {
  tk_arg arg = tk_blank_arg(TK_ARG_INTERRUPT, NULL);
  arg.as.interrupt.call = call;
  arg.as.interrupt.context = context;
  return arg;
}

/* ---- Shapes: these need no GPU, read no tensor's data, and let any parameter be left out -----*/

typedef struct tk_shape {
  tk_type type;
  int rank;
  int64_t dimensions[TK_MAX_RANK];
} tk_shape;

/* Works out the type and shape of every parameter, and the value of every size, from the inputs
 * and settings that are there. `shapes` has room for each parameter and `sizes` for each size;
 * either may be null. It takes no lock and no heap memory. */
tk_status tk_infer(const tk_kernel *kernel, const tk_arg *args, int count, tk_shape *shapes,
                   int64_t *sizes);

/* A parameter's shape as a Python tuple, for frameworks that trace with symbolic sizes:
 * "(shapes[0][0], (shapes[1][0] - 1) * sizes[2], )". shapes[p][d] is dimension d of input p, and
 * sizes[s] the kernel's size s, where `args` gives it; the value given is not read. The operators
 * are + - * // % min max. Axes declared with `...` are a slice, as in "(*shapes[0][1:-1], )", and
 * their size is its prod(). The parameter TK_ALL_SIZES gives a tuple of the kernel's sizes. Free
 * the text with tk_free. */
#define TK_ALL_SIZES (-1)
tk_status tk_shape_formula(const tk_kernel *kernel, const tk_arg *args, int count, int parameter,
                           char **formula);

typedef enum tk_usage {
  TK_USED_AS_DATA,      /* any value will do */
  TK_USED_AS_SUBSCRIPT, /* its values choose elements */
  TK_USED_AS_OFFSETS    /* its values bound ranges, as a sparse matrix's row starts do: sort them */
} tk_usage;

/* For making up test data: how an integer input or scalar is used, and the values from `low` to
 * `high` inclusive that keep in range the subscripts which are linear in it. */
tk_status tk_input_range(const tk_kernel *kernel, const tk_arg *args, int count, int parameter,
                         tk_usage *usage, int64_t *low, int64_t *high);

/* ---- Running ---------------------------------------------------------------------------------*/

/* Checks the arguments, queues the kernel on `stream`, and returns. The tensors are on one GPU.
 * The first launch with new types, sizes, strides or alignment may compile, or read the disk cache;
 * later ones take no lock and no heap memory. A kernel keeps the 256 plans that it used last, and
 * all that were prepared or captured. Launches may be captured in a CUDA graph. */
tk_status tk_launch(tk_kernel *kernel, const tk_arg *args, int count, tk_stream stream);

/* Waits for `stream`. If it succeeds, no launch on that stream has a bounds error left to report.
 */
tk_status tk_wait(int device, tk_stream stream);

/* The same without waiting: it reports the errors so far, and whether the stream is idle. */
tk_status tk_poll(int device, tk_stream stream, bool *idle);

/* tk_wait for every stream of the context. */
tk_status tk_wait_all(int device);

/* Compiles and loads all that a launch with such arguments needs, for every class of its dynamic
 * sizes. Those that are not marked are fixed, for later launches of this shape too. Data pointers
 * are used only for their alignment, so they may be null, which stands for 16 bytes. Scalars may be
 * left out. */
tk_status tk_prepare(tk_kernel *kernel, const tk_arg *args, int count, tk_plan **plan);

/* A launch that never compiles or waits: arguments that the plan cannot serve are an error. The
 * plan remembers its types, its fixed sizes and which are dynamic, so those need not be repeated.
 * After a reset of the device, the first launch loads the code again. */
tk_status tk_plan_launch(const tk_plan *plan, const tk_arg *args, int count, tk_stream stream);

/* The bytes of scratch that such a launch needs. They serve one with smaller dynamic sizes too. */
tk_status tk_plan_workspace(const tk_plan *plan, const tk_arg *args, int count, size_t *bytes);

typedef struct tk_plan_info {
  int launch_count;
  bool checks_bounds; /* whether its launches can have a bounds error */
  double operations;  /* floating-point operations and bytes that the mathematics needs at least; */
  double bytes;       /* 0 if that depends on a dynamic size, on data or on a mask */
  const char *cuda;   /* the source that was compiled */
  const char *report; /* each launch's schedule and cost, in words */
  bool may_vary;      /* whether equal arguments may give other bits in another run */
} tk_plan_info;

const tk_plan_info *tk_plan_describe(const tk_plan *plan);

/* Runs the reference evaluator on tensors in host memory. It needs no GPU. */
tk_status tk_evaluate(const tk_kernel *kernel, const tk_arg *args, int count);

/* Evaluates only some elements of the output or inout `parameter`, and writes to no argument, so
 * outputs may be left out. `positions` count in row-major order. `values` receives the elements,
 * packed, in the parameter's type. */
tk_status tk_evaluate_elements(const tk_kernel *kernel, const tk_arg *args, int count,
                               int parameter, const int64_t *positions, size_t position_count,
                               void *values);

/* ---- Gradients: these need no GPU ------------------------------------------------------------*/

typedef struct tk_gradient tk_gradient;

/* Each array may be null. */
typedef struct tk_gradient_options {
  size_t struct_size;
  /* For each parameter: an input's gradient is wanted, or an output's is given. Null: all floats.
   */
  const bool *chosen;
  /* For each type variable: the type that the kernels will be called at. With TK_NO_TYPE, the first
   * lines of the source say which types they serve. */
  const tk_type *types;
  /* For each size: its likely value, or -1. That decides what is saved, and any value still works.
   */
  const int64_t *sizes;
} tk_gradient_options;

/* A parameter of the backward kernel is a parameter of the forward one, or the gradient of that. */
typedef struct tk_origin {
  int parameter;
  bool is_gradient;
} tk_origin;

typedef struct tk_gradient_info {
  const char *source;       /* of both kernels, as `tkc grad` prints it */
  tk_program *program;      /* made of that, with the options of the kernel's own */
  tk_kernel *forward;       /* has the kernel's parameters, then an output for each saved value */
  tk_kernel *backward;      /* give it the sizes and types of the forward call, by name */
  const tk_origin *origins; /* one for each parameter of `backward` */
} tk_gradient_info;

/* Derives a kernel's vector-Jacobian product. `options` may be null. A kernel that has none fails
 * with TK_ERROR_PROGRAM. The gradient may outlive the kernel, and owns all that describes it. */
tk_status tk_gradient_create(const tk_kernel *kernel, const tk_gradient_options *options,
                             tk_gradient **gradient);
const tk_gradient_info *tk_gradient_describe(const tk_gradient *gradient);
void tk_gradient_destroy(tk_gradient *gradient);

/* ---- Batches: this needs no GPU --------------------------------------------------------------*/

/* The source of a kernel that does this one's work for each of a batch, as vmap does. The batch is
 * a new first dimension of every inout and output, and of each input whose place in `batched` is
 * true. It serves only `types`, one for each type variable. Free the text with tk_free. */
tk_status tk_batch_source(const tk_kernel *kernel, const tk_type *types, const bool *batched,
                          char **source);

/* ---- Tuning ----------------------------------------------------------------------------------*/

typedef struct tk_trial {
  int candidate;       /* 0 is the default, which comes first */
  double seconds;      /* of one launch; 0 if it was rejected */
  const char *problem; /* why it was, or null */
  const char *report;  /* its plan, in words */
  double progress;     /* of the whole tuning, from 0 to 1 */
} tk_trial;

/* Told of each trial, which lasts until it returns. False ends the search. */
typedef bool tk_tune_hook(const tk_trial *trial, void *context);

typedef struct tk_tune_options {
  size_t struct_size;
  double seconds;     /* after which no candidate is started; 0 means 10 */
  tk_tune_hook *hook; /* may be null */
  void *context;
} tk_tune_options;

typedef struct tk_tuning {
  size_t struct_size;
  int winner, tried, candidate_count;
  double default_seconds, best_seconds;
  bool saved; /* false if the disk cache could not be written */
} tk_tuning;

/* Times the variants of each launch of such a call in turn, with the others at their best so far,
 * and checks each such candidate's results against the default's. It writes only to copies, so
 * outputs may be left out. Later launches, prepared plans and generated code take the winner, in
 * other processes too; a plan that is already prepared stays as it is. `options` and `tuning` may
 * be null. */
tk_status tk_tune(tk_kernel *kernel, const tk_arg *args, int count, tk_stream stream,
                  const tk_tune_options *options, tk_tuning *tuning);

/* ---- Generated code: this needs no GPU -------------------------------------------------------*/

typedef enum tk_emit_kind {
  TK_EMIT_CUDA,  /* one self-contained file */
  TK_EMIT_PTX,   /* needs NVRTC */
  TK_EMIT_CUBIN, /* needs NVRTC */
  TK_EMIT_IR,
  TK_EMIT_PLAN,
  TK_EMIT_C,        /* NAME.c: launchers with the cubins embedded; needs NVRTC */
  TK_EMIT_C_HEADER, /* NAME.h, which goes with it */
  TK_EMIT_STAGES,   /* the stage graph after each pass */
  TK_EMIT_JSON      /* the plan, for programs */
} tk_emit_kind;

typedef struct tk_emit_options {
  size_t struct_size;
  tk_emit_kind kind;
  const char *arch; /* "sm_90", or for C a list: "sm_80,sm_90". Null: GPU 0's, else sm_80 */
  const char *name; /* for C, the NAME of the files, which also starts each launcher's name */
  const char *gpu;  /* "h200": a card to plan for, in place of its architecture's usual one */
} tk_emit_options;

/* Generates code for `kernel`, or for all the program's kernels if that is null. A size that `args`
 * does not fix stays a run-time argument, and a tensor that is left out is taken to be row-major
 * and aligned to 16 bytes. `options` may be null, for CUDA. Free `*output` with tk_free; it ends
 * with a NUL that `*bytes` does not count. `bytes` may be null. */
tk_status tk_emit(const tk_program *program, const tk_kernel *kernel, const tk_arg *args, int count,
                  const tk_emit_options *options, char **output, size_t *bytes);

/* ---- Devices, for programs that use no other CUDA library ------------------------------------*/

/* Fails with TK_ERROR_LIBRARY if there is no driver, and TK_ERROR_NO_DEVICE if there is no GPU. */
tk_status tk_device_count(int *count);

typedef struct tk_device_info {
  size_t struct_size;
  char name[256];
  int arch; /* 90 for sm_90 */
  int multiprocessors;
  int shared_bytes; /* the most that one block may have */
  int l2_bytes;
  size_t memory_bytes;
  int memory_bus_bits;
  int peak_clock_mhz, peak_memory_clock_mhz;
  int clock_mhz, memory_clock_mhz; /* these and the rest are 0 without NVML */
  int power_watts, power_limit_watts;
} tk_device_info;

tk_status tk_device_describe(int device, tk_device_info *info);

/* Versions are 1000 * major + 10 * minor. `path` may be null; the library owns the text. The NVRTC
 * is the first found that suits the driver and, once CUDA has started, GPU 0. */
tk_status tk_driver_version(int *version);
tk_status tk_nvrtc_version(int *version, const char **path);

/* Adds a place to look for NVRTC, for when none that is loaded will do: a folder that holds the
 * library, or the `nvidia` folder that NVIDIA's wheels install into. TKC_NVRTC overrides every
 * other place. */
tk_status tk_nvrtc_search(const char *folder);

/* Asking for 0 bytes gives null. */
tk_status tk_device_alloc(int device, size_t bytes, void **memory);
tk_status tk_device_free(int device, void *memory);

/* These are ordered on `stream`. A copy to or from the host has finished when it returns. */
tk_status tk_copy_to_device(int device, void *to, const void *from, size_t bytes, tk_stream stream);
tk_status tk_copy_to_host(int device, void *to, const void *from, size_t bytes, tk_stream stream);
tk_status tk_copy_on_device(int device, void *to, const void *from, size_t bytes, tk_stream stream);
tk_status tk_device_fill(int device, void *to, unsigned char byte, size_t bytes, tk_stream stream);

/* A stream that does not wait for the default one. */
tk_status tk_stream_create(int device, tk_stream *stream);
tk_status tk_stream_destroy(int device, tk_stream stream);

/* Measures the GPU's time between two points of a stream. tk_timer_seconds waits for the second. */
typedef struct tk_timer tk_timer;
tk_status tk_timer_create(int device, tk_timer **timer);
tk_status tk_timer_start(tk_timer *timer, tk_stream stream);
tk_status tk_timer_stop(tk_timer *timer, tk_stream stream);
tk_status tk_timer_seconds(tk_timer *timer, double *seconds);
void tk_timer_destroy(tk_timer *timer);

typedef struct tk_job {
  size_t struct_size;
  tk_status (*run)(void *context);   /* queues the work on the stream */
  tk_status (*reset)(void *context); /* comes before each run, untimed; may be null */
  void *context;
  double seconds; /* how long to go on repeating, within 3 to 200 runs */
} tk_job;

typedef struct tk_timing {
  double median, fastest, slowest; /* seconds */
  int runs;
} tk_timing;

/* Times a job again and again, each time with the L2 cache flushed. */
tk_status tk_measure(int device, const tk_job *job, tk_stream stream, tk_timing *timing);

/* ---- Modules of hand-written CUDA C ----------------------------------------------------------*/

typedef struct tk_module tk_module;
typedef struct tk_function tk_function; /* belongs to its module */

/* Compiles for `device`, through the disk cache. `options` are NVRTC's, and end with a null; the
 * list may itself be null. Source that includes a file is never cached. */
tk_status tk_module_compile(int device, const char *source, const char *name,
                            const char *const *options, tk_module **module);
tk_status tk_module_load(int device, const void *cubin, size_t bytes, tk_module **module);
void tk_module_destroy(tk_module *module);

/* Finds an extern "C" __global__ function. */
tk_status tk_module_function(tk_module *module, const char *name, tk_function **function);

typedef struct tk_launch_config {
  size_t struct_size;
  unsigned grid[3], block[3]; /* a 0 after the first counts as 1 */
  unsigned shared_bytes;      /* dynamic shared memory */
  /* With grid[0] at 0: launch enough blocks for this many threads. With block[0] at 0 as well,
   * the block is the size that fills the GPU best. */
  uint64_t threads;
} tk_launch_config;

/* `arguments` points at each of the function's arguments, as for cuLaunchKernel. */
tk_status tk_function_launch(tk_function *function, const tk_launch_config *config,
                             void **arguments, tk_stream stream);

/* ---- The disk cache of compiled code ---------------------------------------------------------*/

typedef struct tk_cache_info {
  size_t struct_size;
  char directory[4096]; /* TKC_CACHE_DIR, else $XDG_CACHE_HOME/tkc, else ~/.cache/tkc */
  uint64_t entries, bytes;
  uint64_t byte_limit; /* TKC_CACHE_MB; past it, the code that was used longest ago goes */
  uint64_t tuning_records;
  uint64_t unmigrated_records; /* of version 1: no call has found them yet, or they have lapsed */
} tk_cache_info;

tk_status tk_cache_describe(tk_cache_info *info);

/* Removes the tuning records too, which nothing else does. */
tk_status tk_cache_clear(void);

#ifdef __cplusplus
}
#endif

#endif
