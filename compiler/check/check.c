// The checker's entry points.
#include "compiler/check/checker.h"

#include "compiler/ir/range.h"

// Up to this many type variables take f32 and i32 independently, as a gather's T and I must.
enum { INDEPENDENT_VARIABLES = 4 };

typedef tk_status Work(Arena *arena, void *checker);

static Checker new_checker(Ir *ir, const File *file, Diagnostics *diagnostics) {
  Arena *arena = ir->arena;
  Kernel *kernel = NEW(arena, Kernel);
  kernel->source = file->source;
  return (Checker){.arena = arena,
                   .ir = ir,
                   .file = file,
                   .diagnostics = diagnostics,
                   .kernel = kernel,
                   .default_float = TYPE_F32,
                   .polynomials.known.arena = arena,
                   .required.arena = arena,
                   .bindings.arena = arena,
                   .expansions.arena = arena};
}

static void choose_kernel(Checker *checker, int kernel, const Type *types) {
  checker->syntax = &checker->file->kernels.items[kernel];
  checker->types = types;
  checker->kernel->name = name_of(checker, checker->syntax->name);
  checker->kernel->span = checker->syntax->span;
}

// A limit, or too many errors, abandons the work as TK_ERROR_PROGRAM.
static void run(Checker *checker, Work *work) {
  tk_status status = arena_run(checker->arena, work, checker);
  if (status != TK_OK && status != TK_ERROR_PROGRAM) arena_abandon(checker->arena, status);
}

static tk_status check_whole_kernel(Arena *arena, void *context) {
  (void)arena;
  Checker *checker = context;
  check_parameters(checker);
  checker->guesses_types = checker->guesses_types && checker->kernel->type_variables.count;
  if (checker->runs)
    check_statements_in_runs(checker, checker->runs);
  else
    check_statements(checker);
  return TK_OK;
}

const Kernel *check_kernel(Ir *ir, const File *file, int kernel, const Type *types,
                           Diagnostics *diagnostics) {
  return check_kernel_in_runs(ir, file, kernel, types, NULL, diagnostics);
}

const Kernel *check_kernel_in_runs(Ir *ir, const File *file, int kernel, const Type *types,
                                   const Runs *runs, Diagnostics *diagnostics) {
  Checker checker = new_checker(ir, file, diagnostics);
  checker.runs = runs;
  choose_kernel(&checker, kernel, types);
  run(&checker, check_whole_kernel);
  return checker.reports || checker.past_limit ? NULL : checker.kernel;
}

const Kernel *check_signature(Ir *ir, const File *file, int kernel) {
  Diagnostics none = {.arena = ir->arena, .source = file->source};
  Checker checker = new_checker(ir, file, &none);
  choose_kernel(&checker, kernel, NULL);
  check_parameters(&checker);
  checker.kernel->tensors.count = 0;
  return checker.kernel;
}

static void check_unique(Checker *checker, Table *seen, const Node *name, const char *what) {
  const Node *first = table_get(seen, (uint32_t)name->name);
  if (!first) {
    table_put(seen, (uint32_t)name->name, (void *)name);
    return;
  }
  const char *text = name_of(checker, name);
  report_error(checker,
               (Diagnostic){.span = name->span,
                            .message = FORMAT(checker, "%s '%s' is defined twice", what, text),
                            .note_span = first->span,
                            .note = "the first is here"});
}

// With faulty arguments, a function shows just the errors that it has at any types.
static tk_status check_definitions(Arena *arena, void *context) {
  Checker *checker = context;
  const File *file = checker->file;
  Table kernels = {.arena = arena}, functions = {.arena = arena};
  FOR_EACH (kernel, file->kernels) check_unique(checker, &kernels, kernel->name, "kernel");
  for (int i = 0; i < file->functions.count; i++) {
    const FunctionSyntax *function = &file->functions.items[i];
    check_unique(checker, &functions, function->name, "function");
    checker->operations = 0;
    checker->steps = 0;
    expand_function(checker, function->name, i,
                    NEW_ARRAY(arena, CheckedOperand, node_count(function->parameters)));
  }
  return TK_OK;
}

// One check in an arena of its own, so that a file of many kernels needs the memory of one.
typedef struct {
  const File *file;
  int kernel;   // or -1 for the functions and the kernels' names
  int integers; // bit v says that type variable v is i32
  bool quiet_functions;
  bool final; // its errors are to be kept; warnings are kept whenever it has none
  Diagnostics *kept;
  const Summary **summary; // of a kernel

  Diagnostics found;
  const Kernel *checked;
  int variables;
  bool past_limit;
} Trial;

static tk_status run_trial(Arena *arena, void *context) {
  Trial *trial = context;
  Ir ir = {.arena = arena};
  Type types[MAX_PARAMETERS];
  for (int i = 0; i < MAX_PARAMETERS; i++)
    types[i] = trial->integers >> i % INDEPENDENT_VARIABLES & 1 ? TYPE_I32 : TYPE_F32;
  trial->found = (Diagnostics){.arena = arena, .source = trial->file->source};
  Checker checker = new_checker(&ir, trial->file, &trial->found);
  checker.quiet_functions = trial->quiet_functions;
  checker.guesses_types = true;
  trial->checked = checker.kernel;
  if (trial->kernel >= 0) choose_kernel(&checker, trial->kernel, types);
  run(&checker, trial->kernel < 0 ? check_definitions : check_whole_kernel);
  trial->variables = checker.kernel->type_variables.count;
  trial->past_limit = checker.past_limit;
  return TK_OK;
}

static bool is_settled(const Trial *trial) {
  return trial->final || !trial->found.errors || !trial->variables || trial->past_limit;
}

static tk_status keep_findings(Arena *arena, void *context) {
  Trial *trial = context;
  FOR_EACH (diagnostic, trial->found.list) diagnostics_add(trial->kept, *diagnostic);
  if (trial->summary && !trial->found.errors)
    *trial->summary = summarise_kernel(arena, trial->checked);
  return TK_OK;
}

// True if its findings were kept, so that no other types need be tried.
static bool attempt(Trial *trial) {
  Arena scratch = {0};
  tk_status status = arena_run(&scratch, run_trial, trial);
  if (status == TK_OK && is_settled(trial))
    status = arena_run(trial->kept->arena, keep_findings, trial);
  arena_free(&scratch);
  if (status != TK_OK) arena_abandon(trial->kept->arena, status);
  return is_settled(trial);
}

// Where no types pass, the errors are those of the types that came closest. False past a limit.
static bool check_at_some_types(Trial trial) {
  int best = 0, fewest = MAX_DIAGNOSTICS + 1;
  do {
    if (attempt(&trial)) return !trial.past_limit;
    if (trial.found.errors < fewest) {
      best = trial.integers;
      fewest = trial.found.errors;
    }
  } while (++trial.integers < 1 << smaller(trial.variables, INDEPENDENT_VARIABLES));
  trial.integers = best;
  trial.final = true;
  attempt(&trial);
  return true;
}

const Summary *const *check_file(const File *file, Diagnostics *diagnostics) {
  const Summary **summaries = NEW_ARRAY(diagnostics->arena, const Summary *, file->kernels.count);
  Trial definitions = {.file = file, .kernel = -1, .kept = diagnostics};
  attempt(&definitions);
  // Each caller of a kernel that is too large would take as long again to say so.
  bool within_limits = !definitions.past_limit;
  for (int i = 0; within_limits && i < file->kernels.count && diagnostics->errors < MAX_DIAGNOSTICS;
       i++)
    within_limits = check_at_some_types((Trial){.file = file,
                                                .kernel = i,
                                                .quiet_functions = definitions.found.errors > 0,
                                                .kept = diagnostics,
                                                .summary = &summaries[i]});
  return summaries;
}
