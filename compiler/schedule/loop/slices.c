#include "compiler/schedule/loop/slices.h"

#include "compiler/schedule/loop/steps.h"

enum { MOST_FETCHED_BYTES = 32 << 10, LONGEST_RECORD = 81 }; // of one part

typedef struct {
  State state;
  const Expr *sample;                 // one of its reads
  bool is_read_again, is_read_across; // the second is from other parts' slices
} Input;

typedef LIST(Input) Inputs;

bool is_a_record(const Nest *nest, const State *state) {
  int count = own_elements(state);
  return count > 1 && count <= LONGEST_RECORD && state->axes == all_axes(nest) &&
         !(state->part_dimensions & (state->part_dimensions + 1));
}

static Input input_of(const Nest *nest, const Expr *read) {
  State state = {read->as.tensor, .is_read = true, .comes_in = true};
  for (int axis = 0; axis < nest->axes.count; axis++)
    for (int d = 0; d < read->count; d++) {
      if (read->args[d] != nest->axes.items[axis] || state.axes >> axis & 1) continue;
      state.axes |= 1U << axis;
      state.part_dimensions |= 1U << d;
      state.dimensions[axis] = d;
    }
  return (Input){state, .sample = read};
}

static void note_read(Input *input, const Step *step, const Touch *touch) {
  const Expr *read = touch->element;
  input->is_read_again |= read != input->sample;
  FOR_EACH (index, step->store.indices)
    input->is_read_again |= !((*index)->uses & touch->visible & read->uses);
  for (int d = 0; d < read->count; d++)
    input->is_read_across |=
        !is_own_dimension(&input->state, d) && read->args[d] != input->sample->args[d];
}

static void find_inputs(const Nest *nest, Steps steps, bool is_in_a_loop, Inputs *inputs) {
  FOR_EACH (step, steps) {
    Touches touches = touches_of(nest->c->ir, step);
    FOR_EACH (touch, touches) {
      const Tensor *tensor = touch->element->as.tensor;
      if (state_of(nest, tensor)) continue;
      int i = 0;
      while (i < inputs->count && inputs->items[i].state.tensor != tensor) i++;
      if (i == inputs->count) PUSH(nest->c->arena, *inputs, input_of(nest, touch->element));
      note_read(&inputs->items[i], step, touch);
      inputs->items[i].is_read_again |= is_in_a_loop;
    }
    find_inputs(nest, step->body, true, inputs);
  }
}

bool fetch_slices(Nest *nest) {
  Inputs inputs = {0};
  find_inputs(nest, nest->steps, false, &inputs);
  int room = MOST_FETCHED_BYTES;
  FOR_EACH (input, inputs) {
    const State *state = &input->state;
    int count = own_elements(state), bytes = count * type_info[input->sample->type].bytes;
    if (input->is_read_across || state->axes != all_axes(nest) || count < 2 ||
        !is_own_dimension(state, state->tensor->rank - 1) || bytes > room ||
        !(input->is_read_again || is_a_record(nest, state)))
      continue;
    room -= bytes;
    PUSH(nest->c->arena, nest->states, *state);
  }
  FOR_EACH (state, nest->states)
    if ((state->comes_in || state->goes_out) && is_a_record(nest, state)) return true;
  return room < MOST_FETCHED_BYTES;
}
