// Runs the statements in order. The caller's inouts stay as they were until the end, so whatever
// reads an old version of a tensor still finds it.
#include "compiler/eval/machine.h"

enum { MEMO_BUDGET = 256 << 20 };

typedef struct EvalBuffer EvalBuffer;
struct EvalBuffer {
  EvalBuffer *next;
  size_t bytes;
  Value values[];
};

typedef struct {
  Machine machine;
  bool sampling;
  Sample *samples;
  int64_t sample_count;
  int *last_use;       // for each tensor, the last statement that needs it
  EvalBuffer **expiry; // for each statement, the buffers that are free after it
  EvalBuffer *spare;
  ExprMap bounds;    // of each loop, by its counter
  LIST(Value) slice; // the values of the one that is being written
} EvalRun;

static bool next_place(const EvalStore *store, int64_t *place) {
  for (int i = store->tensor->rank; i-- > 0; place[i] = 0)
    if (++place[i] < store->shape[i]) return true;
  return false;
}

// -1 if there are too many for any memory.
static int64_t count_elements(const EvalStore *store) {
  int64_t count = 1;
  bool huge = false;
  for (int i = 0; i < store->tensor->rank; i++) {
    if (!store->shape[i]) return 0;
    huge = huge || __builtin_mul_overflow(count, store->shape[i], &count);
  }
  return huge || count > PTRDIFF_MAX / 32 ? -1 : count;
}

// Room for the tensor's elements at `width` bytes each, until statement `last` has run.
static EvalBuffer *take_buffer(EvalRun *run, const EvalStore *store, int width, int last) {
  int64_t count = count_elements(store);
  if (count < 0)
    arena_abandon(run->machine.arena,
                  fail(TK_ERROR_OUT_OF_MEMORY, "'%s' is too large to store", store->tensor->name));
  size_t bytes = (size_t)count * (size_t)width;
  EvalBuffer **link = &run->spare;
  while (*link && (*link)->bytes != bytes) link = &(*link)->next;
  EvalBuffer *buffer = *link ? *link : arena_alloc(run->machine.arena, sizeof(EvalBuffer) + bytes);
  *link = buffer->next;
  buffer->bytes = bytes;
  buffer->next = run->expiry[last];
  return run->expiry[last] = buffer;
}

static void release_buffers(EvalRun *run, int statement) {
  while (run->expiry[statement]) {
    EvalBuffer *buffer = run->expiry[statement];
    run->expiry[statement] = buffer->next;
    buffer->next = run->spare;
    run->spare = buffer;
  }
}

static void place_in_argument(const EvalRun *run, EvalStore *store) {
  const Tensor *tensor = store->tensor;
  const HostArgument *argument = &run->machine.arguments[tensor->parameter];
  store->data = argument->data;
  for (int i = 0; i < tensor->rank; i++)
    if (store->shape[i] > 1)
      store->strides[i] = argument->strides[i] * type_info[tensor->type].bytes;
}

static void place_store(EvalRun *run, EvalStore *store) {
  const Tensor *tensor = store->tensor;
  if (store->data) return; // in an earlier pass
  if (tensor->parameter >= 0 && !run->sampling) {
    const Parameter *parameter = &run->machine.kernel->parameters.items[tensor->parameter];
    if (parameter->role == ROLE_OUTPUT && parameter->result == tensor) {
      place_in_argument(run, store);
      return;
    }
  }
  int width = type_info[tensor->type].bytes;
  int last = tensor->loop ? run->machine.kernel->tensors.count : run->last_use[tensor->number];
  store->data = (char *)take_buffer(run, store, width, last)->values;
  int64_t stride = width;
  for (int i = tensor->rank; i-- > 0; stride *= store->shape[i]) store->strides[i] = stride;
}

static void run_definition(EvalRun *run, EvalStore *store) {
  int64_t place[MAX_RANK] = {0};
  do
    value_store(element_address(store, place), store->tensor->type,
                define_element(&run->machine, store, place));
  while (next_place(store, place));
}

// The type that an update's results are kept in until it ends.
static Type running_type(const Tensor *tensor) {
  return type_is_float(tensor->type) ? TYPE_F64 : TYPE_I64;
}

static void update_element(Machine *machine, EvalStore *store, Value *results) {
  if (!demand(machine, store->condition).integer) return;
  const Tensor *tensor = store->tensor;
  int64_t place[MAX_RANK] = {0}, position = 0;
  for (int i = 0; i < tensor->rank; i++) place[i] = demand(machine, store->subscripts[i]).integer;
  if (!is_inside(store, place)) fail_outside(machine, store, place, tensor->span, "write to");
  for (int i = 0; i < tensor->rank; i++) position = position * store->shape[i] + place[i];

  static const Op combiners[] = {
      [UPDATE_ADD] = OP_ADD, [UPDATE_MAX] = OP_MAX, [UPDATE_MIN] = OP_MIN};
  Value both[] = {results[position], demand(machine, store->value)};
  results[position] = tensor->update == UPDATE_ASSIGN
                          ? both[1]
                          : value_apply(combiners[tensor->update], running_type(tensor), both);
}

static void update_from_level(Machine *machine, EvalStore *store, int level, Value *results) {
  if (level == store->tensor->indices.count) {
    update_element(machine, store, results);
    return;
  }
  int64_t low = demand(machine, store->lows[level]).integer;
  int64_t end = demand(machine, store->ends[level]).integer;
  for (int64_t at = low; at < end; at++) {
    set_index(machine, store->indices[level], at);
    update_from_level(machine, store, level + 1, results);
  }
}

static void run_update(EvalRun *run, EvalStore *store) {
  Machine *machine = &run->machine;
  const Tensor *tensor = store->tensor;
  Value *results = take_buffer(run, store, sizeof(Value), tensor->number)->values;
  int64_t count = count_elements(store), place[MAX_RANK] = {0};
  for (int64_t i = 0; i < count; i++, next_place(store, place))
    results[i] = element_at(machine, &machine->stores[tensor->previous->number], place);
  update_from_level(machine, store, 0, results);
  for (int64_t i = 0; i < count; i++, next_place(store, place))
    value_store(element_address(store, place), tensor->type,
                value_cast(results[i], running_type(tensor), tensor->type));
}

static void copy_elements(Machine *machine, EvalStore *to, EvalStore *from) {
  if ((to->data == from->data && !from->lazy) || !count_elements(to)) return;
  int64_t place[MAX_RANK] = {0};
  do value_store(element_address(to, place), to->tensor->type, element_at(machine, from, place));
  while (next_place(to, place));
}

static void take_over(EvalStore *store, const EvalStore *old) {
  store->data = old->data;
  store->strides = old->strides;
}

// In a loop, a version that nothing needs any more hands its memory on. So a pass costs only what
// it touches.
static void start_from_previous(EvalRun *run, EvalStore *store) {
  const Tensor *tensor = store->tensor, *previous = tensor->previous;
  EvalStore *old = previous ? &run->machine.stores[previous->number] : NULL;
  if (old && previous->loop && !old->lazy && run->last_use[previous->number] == tensor->number) {
    take_over(store, old);
    return;
  }
  if (count_elements(store)) place_store(run, store);
  if (old) copy_elements(&run->machine, store, old);
}

// Works out each value before it writes any.
static void run_slice(EvalRun *run, EvalStore *store) {
  Machine *machine = &run->machine;
  const Tensor *tensor = store->tensor;
  int64_t extents[MAX_RANK], point[MAX_RANK] = {0}, place[MAX_RANK] = {0};
  bool empty = false;
  for (int i = 0; i < tensor->indices.count; i++) {
    extents[i] = demand(machine, store->ends[i]).integer;
    empty = empty || extents[i] <= 0;
  }
  EvalStore points = {.tensor = &(Tensor){.rank = tensor->indices.count}, .shape = extents};
  run->slice.count = 0;
  for (bool more = !empty; more; more = next_place(&points, point))
    PUSH(machine->arena, run->slice, define_element(machine, store, point));
  for (int d = 0; d < tensor->rank && !empty; d++)
    place[d] = tensor->subscripts[d]->uses ? 0 : demand(machine, store->subscripts[d]).integer;
  if (!empty && !is_inside(store, place))
    fail_outside(machine, store, place, tensor->span, "write to");
  start_from_previous(run, store);
  FOR_EACH (value, run->slice) {
    for (int d = 0; d < tensor->rank; d++)
      if (tensor->subscripts[d]->uses) place[d] = point[tensor->subscripts[d]->as.number];
    value_store(element_address(store, place), tensor->type, *value);
    next_place(&points, point);
  }
}

static void run_statement(EvalRun *run, EvalStore *store) {
  const Tensor *tensor = store->tensor;
  bool empty = count_elements(store) == 0;
  if (tensor->kind == TENSOR_FINAL) {
    take_over(store, &run->machine.stores[tensor->previous->number]);
  } else if (tensor->is_slice) {
    run_slice(run, store);
  } else {
    if (!empty) place_store(run, store);
    if (tensor->kind == TENSOR_UPDATED)
      run_update(run, store);
    else if (!empty)
      run_definition(run, store);
  }
  release_buffers(run, tensor->number);
}

static void run_block(EvalRun *run, const ForLoop *around);

static void run_loop(EvalRun *run, const ForLoop *loop) {
  Machine *machine = &run->machine;
  const Bounds *bounds = map_get(&run->bounds, loop->counter);
  int64_t low = demand(machine, bounds->low).integer, end = demand(machine, bounds->end).integer;
  EvalStore *first = &machine->stores[loop->first], *after = &machine->stores[loop->after];
  EvalStore *body = first;
  for (; body < after && body->tensor->kind == TENSOR_CARRIED && body->tensor->loop == loop; body++)
    start_from_previous(run, body);
  for (int64_t at = low; at < end; at++) {
    set_index(machine, bounds->counter, loop->downward ? end - 1 - (at - low) : at);
    machine->for_ever++;
    for (EvalStore *store = body; store < after; store++) forget_values(store);
    run_block(run, loop);
    for (EvalStore *carried = first; carried < body; carried++)
      copy_elements(machine, carried, &machine->stores[carried->tensor->next->number]);
  }
}

static void run_block(EvalRun *run, const ForLoop *around) {
  Machine *machine = &run->machine;
  int after = around ? around->after : machine->kernel->tensors.count;
  for (int i = around ? around->first : 0; i < after; i++) {
    EvalStore *store = &machine->stores[i];
    TensorKind kind = store->tensor->kind;
    const ForLoop *loop = loop_inside(store->tensor, around);
    if (loop) {
      run_loop(run, loop);
      i = loop->after - 1;
    } else if (!store->lazy && kind != TENSOR_INPUT && kind != TENSOR_CARRIED) {
      run_statement(run, store);
    }
  }
}

// Prepares the loops that start with this store, outermost first.
static void prepare_loops(EvalRun *run, EvalStore *store, const ForLoop *loop) {
  if (!loop || loop->first != store->tensor->number) return;
  prepare_loops(run, store, loop->outer);
  Bounds bounds = prepare_loop(&run->machine, loop, store);
  map_put(&run->bounds, loop->counter, COPY_ARRAY(run->machine.arena, &bounds, 1));
}

static void prepare_stores(EvalRun *run) {
  Machine *machine = &run->machine;
  machine->stores = NEW_ARRAY(machine->arena, EvalStore, machine->kernel->tensors.count);
  FOR_EACH (item, machine->kernel->tensors) {
    const Tensor *tensor = *item;
    EvalStore *store = &machine->stores[tensor->number];
    store->tensor = tensor;
    store->lazy = tensor->kind == TENSOR_LET ||
                  (tensor->kind == TENSOR_DEFINED && run->sampling && !tensor->loop);
    prepare_loops(run, store, tensor->loop);
    prepare_store(machine, store);
    if (tensor->kind == TENSOR_INPUT && count_elements(store)) place_in_argument(run, store);
  }
}

// A loop that does not hold `source` needs it until its last pass is over. A loop's carried tensors
// read their previous versions before the first.
static int needed_until(const Kernel *kernel, const Tensor *source, int reader) {
  if (reader == kernel->tensors.count) return reader;
  const Tensor *tensor = kernel->tensors.items[reader];
  if (tensor->kind == TENSOR_CARRIED && tensor->previous == source) return reader;
  for (const ForLoop *loop = tensor->loop; loop && loop->first > source->number; loop = loop->outer)
    reader = loop->after;
  return reader;
}

// What a lazy tensor reads is needed for as long as it is itself.
static void find_last_uses(EvalRun *run) {
  const Kernel *kernel = run->machine.kernel;
  int count = kernel->tensors.count;
  run->last_use = NEW_ARRAY(run->machine.arena, int, count);
  run->expiry = NEW_ARRAY(run->machine.arena, EvalBuffer *, count + 1);
  for (int i = 0; i < count; i++) run->last_use[i] = i;
  FOR_EACH (parameter, kernel->parameters)
    if (parameter->result) run->last_use[parameter->result->number] = count;
  FOR_EACH (tensor, kernel->tensors)
    if ((*tensor)->next) run->last_use[(*tensor)->next->number] = (*tensor)->loop->after;
  for (int i = count; i-- > 0;) {
    const EvalStore *store = &run->machine.stores[i];
    FOR_EACH (source, store->sources) {
      int *last = &run->last_use[(*source)->tensor->number];
      int until = needed_until(kernel, (*source)->tensor, store->lazy ? run->last_use[i] : i);
      if (*last < until) *last = until;
    }
  }
}

static void write_back(EvalRun *run, EvalStore *result) {
  if (result->tensor->kind == TENSOR_INPUT || !count_elements(result)) return;
  int64_t strides[MAX_RANK] = {0};
  EvalStore argument = {.tensor = result->tensor, .shape = result->shape, .strides = strides};
  place_in_argument(run, &argument);
  copy_elements(&run->machine, &argument, result);
}

static void take_sample(Machine *machine, Sample *sample) {
  const Tensor *tensor = machine->kernel->parameters.items[sample->parameter].result;
  EvalStore *store = &machine->stores[tensor->number];
  int64_t place[MAX_RANK], rest = sample->position;
  for (int i = tensor->rank; i-- > 0; rest /= store->shape[i]) place[i] = rest % store->shape[i];
  sample->value = element_at(machine, store, place);
}

static tk_status run_kernel(Arena *arena, void *context) {
  EvalRun *run = context;
  Machine *machine = &run->machine;
  machine->arena = machine->constants.arena = machine->counters.arena = run->bounds.arena = arena;
  machine->for_ever = 1;
  machine->memo_budget = MEMO_BUDGET;
  if (machine->dither) find_loose_products(machine);
  prepare_stores(run);
  find_last_uses(run);
  run_block(run, NULL);
  for (int64_t i = 0; i < run->sample_count; i++) take_sample(machine, &run->samples[i]);
  FOR_EACH (parameter, machine->kernel->parameters)
    if (parameter->result && !run->sampling &&
        (parameter->role == ROLE_INOUT || parameter->result->kind == TENSOR_FINAL))
      write_back(run, &machine->stores[parameter->result->number]);
  return TK_OK;
}

static tk_status run_in_own_arena(EvalRun run) {
  Arena arena = {0};
  tk_status status = arena_run(&arena, run_kernel, &run);
  arena_free(&arena);
  return status;
}

tk_status evaluate_kernel(const Kernel *kernel, const int64_t *sizes, const HostArgument *arguments,
                          Interrupt interrupt) {
  return run_in_own_arena((EvalRun){
      .machine = {
          .kernel = kernel, .sizes = sizes, .arguments = arguments, .interrupt = interrupt}});
}

tk_status evaluate_samples(const Kernel *kernel, const int64_t *sizes,
                           const HostArgument *arguments, Sample *samples, int64_t count,
                           uint64_t dither, Interrupt interrupt) {
  return run_in_own_arena((EvalRun){
      .machine = {.kernel = kernel, .sizes = sizes, .arguments = arguments, .interrupt = interrupt},
      .machine.dither = dither,
      .sampling = true,
      .samples = samples,
      .sample_count = count});
}
