#include "compiler/api/binding/memory.h"

#include "compiler/api/binding/overlap.h"

static bool is_empty(const Operand *operand) {
  for (int d = 0; d < operand->rank; d++)
    if (!operand->shape[d]) return true;
  return false;
}

// Says whether the tensor is within the limits.
static bool measure(const Operand *operand, Bound *bound) {
  int bytes = type_info[bound->type].bytes;
  int64_t elements = 1, below = 0, span = 1;
  bound->contiguous = true;
  bound->empty = is_empty(operand);
  for (int d = operand->rank; d-- && !bound->empty;) {
    if (operand->shape[d] == 1) continue;
    int64_t stride = operand->strides ? operand->strides[d] : elements, reach;
    bound->contiguous &= stride == elements;
    if (__builtin_mul_overflow(stride, operand->shape[d] - 1, &reach) || reach == INT64_MIN ||
        __builtin_add_overflow(span, reach < 0 ? -reach : reach, &span) ||
        __builtin_mul_overflow(elements, operand->shape[d], &elements))
      return false;
    if (reach < 0) below -= reach;
  }
  if (__builtin_mul_overflow(span, bytes, &span)) return false;
  bound->start = (uintptr_t)operand->data - below * bytes;
  bound->end = bound->start + (bound->empty ? 0 : span);
  return span <= LARGEST_SPAN && elements <= LARGEST_SPAN;
}

static tk_status refuse_span(const Binding *binding, int p) {
  return refuse(binding, "`%s` is too large: a tensor spans at most 2^62 bytes",
                declared(binding, p)->name);
}

tk_status require_missing_tensors_fit(const Binding *binding) {
  for (int p = 0; p < binding->kernel->is.parameter_count; p++) {
    int64_t shape[MAX_RANK];
    Operand packed = {.rank = declared(binding, p)->rank, .shape = shape};
    for (int d = 0; d < packed.rank; d++) {
      Formula formula = binding->kernel->parameters[p].dimensions[d].formula;
      bool known = unknown_size(formula, binding->sizes) == -1;
      shape[d] = known ? formula_value(formula, &binding->call) : 0;
    }
    Bound bound = binding->parameters[p];
    if (!bound.arg && !measure(&packed, &bound)) return refuse_span(binding, p);
  }
  return TK_OK;
}

tk_status bind_layouts(Binding *binding) {
  for (int p = 0; p < binding->kernel->is.parameter_count; p++)
    if (bound_tensor(binding, p) && !measure(&binding->call.operands[p], &binding->parameters[p]))
      return refuse_span(binding, p);
  return TK_OK;
}

static bool is_on_gpu(DLDevice place) {
  return place.device_type == kDLCUDA || place.device_type == kDLCUDAManaged;
}

static tk_status refuse_place(const Binding *binding, int p, const char *wanted) {
  const char *name = declared(binding, p)->name;
  DLDevice place = bound_tensor(binding, p)->device;
  if (place.device_type == kDLCPU)
    return refuse(binding, "`%s` must be on %s, but is on the cpu", name, wanted);
  return refuse(binding, "`%s` must be on %s, but is on %s%d", name, wanted,
                is_on_gpu(place) ? "cuda:" : "a device of DLPack type ",
                is_on_gpu(place) ? place.device_id : (int)place.device_type);
}

tk_status require_host(const Binding *binding) {
  for (int p = 0; p < binding->kernel->is.parameter_count; p++) {
    const DLTensor *tensor = bound_tensor(binding, p);
    if (tensor && tensor->device.device_type != kDLCPU && tensor->device.device_type != kDLCUDAHost)
      return refuse_place(binding, p, "the cpu device");
  }
  return TK_OK;
}

tk_status require_gpu(const Binding *binding, int *device) {
  int first = -1;
  *device = 0;
  for (int p = 0; p < binding->kernel->is.parameter_count; p++) {
    const DLTensor *tensor = bound_tensor(binding, p);
    const Bound *bound = &binding->parameters[p];
    const char *name = declared(binding, p)->name;
    if (!tensor) continue;
    if (!bound->empty && bound->start & (type_info[bound->type].bytes - 1))
      return refuse(binding, "`%s` must be aligned to its %d-byte elements, but starts at %p", name,
                    type_info[bound->type].bytes, (void *)binding->call.operands[p].data);
    if (tensor->device.device_type == kDLCUDAHost) continue; // any GPU reaches pinned memory
    if (!is_on_gpu(tensor->device)) return refuse_place(binding, p, "a cuda device");
    if (first < 0) {
      first = p;
      *device = tensor->device.device_id;
    } else if (tensor->device.device_id != *device) {
      return refuse(binding, "`%s` must be on the device of `%s`, cuda:%d, but is on cuda:%d", name,
                    declared(binding, first)->name, *device, tensor->device.device_id);
    }
  }
  return TK_OK;
}

static MemoryView view_of(const Binding *binding, int p) {
  const Bound *bound = &binding->parameters[p];
  return (MemoryView){&binding->call.operands[p], type_info[bound->type].bytes, bound->start,
                      bound->end};
}

static tk_status check_pair(const Binding *binding, int written, int other) {
  MemoryView a = view_of(binding, written), b = view_of(binding, other);
  Overlap overlap = written == other ? view_overlaps_itself(&a) : views_overlap(&a, &b);
  if (overlap == OVERLAP_NONE) return TK_OK;
  const char *name = declared(binding, written)->name;
  const char *how = overlap == OVERLAP_FOUND ? "overlaps" : "has strides that may overlap";
  if (written == other)
    return refuse(binding, "`%s` is written, so its elements must be distinct, but it %s itself",
                  name, how);
  return refuse(binding,
                "`%s` is written, so it may share no element with another argument, but it %s `%s`",
                name, how, declared(binding, other)->name);
}

tk_status require_own_memory(const Binding *binding) {
  int count = binding->kernel->is.parameter_count;
  for (int p = 0; p < count; p++) {
    const Bound *bound = &binding->parameters[p];
    const tk_parameter *parameter = declared(binding, p);
    if (!bound_tensor(binding, p) || bound->empty) continue;
    if (!bound_tensor(binding, p)->data)
      return refuse(binding, "the data of `%s` is null", parameter->name);
    if (parameter->role == TK_INPUT) continue;
    if (!bound->contiguous) TRY(check_pair(binding, p, p));
    for (int q = 0; q < count; q++) {
      const Bound *other = &binding->parameters[q];
      if (q != p && bound_tensor(binding, q) && !other->empty && bound->start < other->end &&
          other->start < bound->end)
        TRY(check_pair(binding, p, q));
    }
  }
  return TK_OK;
}
