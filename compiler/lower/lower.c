#include "compiler/lower/lower.h"

#include "compiler/chain/claim.h"
#include "compiler/cuda/signature.h"
#include "compiler/fuse/fuse.h"
#include "compiler/fuse/overwrite.h"
#include "compiler/fuse/poison.h"
#include "compiler/fuse/specialise.h"
#include "compiler/ir/formula.h"
#include "compiler/ir/simplify.h"
#include "compiler/loop/function.h"
#include "compiler/loop/prune.h"
#include "compiler/lower/cost.h"
#include "compiler/lower/report.h"
#include "compiler/product/claim.h"
#include "compiler/schedule/choose.h"
#include "compiler/schedule/skeleton.h"

enum { SCRATCH_ALIGNMENT = 256 };

typedef struct {
  Stage stage;
  Launch launch;
} Step;

typedef LIST(Step) StepList;

static void add_divided(Compilation *c, const Stage *stage, StageList *stages) {
  Split split;
  if (!choose_split(c, stage, &split)) {
    PUSH(c->arena, *stages, *stage);
    return;
  }
  Pieces pieces = split_stage(c, stage, split);
  FOR_EACH (piece, pieces.done) PUSH(c->arena, *stages, *piece);
  FOR_EACH (piece, pieces.rest) add_divided(c, piece, stages);
}

static Stage zeroing_stage(Compilation *c, const Tensor *scratch) {
  Tensor *zeroed = arena_copy(c->arena, scratch, sizeof *scratch);
  zeroed->indices = spanning_indices(c->ir, scratch);
  zeroed->value = ir_integer(c->ir, 0);
  return defining_stage(c, zeroed);
}

static void add_step(Compilation *c, Stage stage, StepList *steps) {
  Launch launch = {0};
  if (stage.schedule) {
    launch.function = stage.schedule->lower(c, &stage);
    launch.schedule = stage.schedule->name;
  } else {
    stage = poison_bad_gathers(c, &stage);
    Layout layout = choose_layout(c, &stage);
    if (layout.tile_sums) add_step(c, zeroing_stage(c, layout.tile_sums), steps);
    launch.function = lower_stage(c, &stage, &layout);
    launch.schedule = describe_layout(c->arena, &layout);
  }
  prune(&launch.function.body);
  launch.number = steps->count;
  PUSH(c->arena, *steps, (Step){stage, launch});
}

// Gives the workspace's size. Buffers of fixed size come first, so that their offsets are fixed.
static const Expr *lay_out_scratch(Compilation *c, StepList steps) {
  Ir *ir = c->ir;
  LIST(Buffer *) buffers = {0};
  FOR_EACH (step, steps) {
    Signature signature = find_signature(c, &step->launch.function, names_create(c->arena));
    FOR_EACH (argument, signature)
      if (argument->kind == ARGUMENT_SCRATCH) PUSH(c->arena, buffers, (Buffer *)argument->buffer);
  }
  const Expr *end = ir_integer(ir, 0);
  for (int fixed = 1; fixed >= 0; fixed--) {
    FOR_EACH (buffer, buffers) {
      const Tensor *tensor = (*buffer)->first;
      const Expr *bytes = scaled(ir, tensor_elements(ir, tensor), type_info[tensor->type].bytes);
      if ((*buffer)->scratch_offset || is_constant(bytes) != fixed) continue;
      (*buffer)->scratch_offset = end;
      end = plus(ir, end, scaled(ir, divided_up(ir, bytes, SCRATCH_ALIGNMENT), SCRATCH_ALIGNMENT));
    }
  }
  return end;
}

static void write_plan(Compilation *c, StepList steps, Plan *plan) {
  const Expr *workspace = lay_out_scratch(c, steps);
  Text kernels = {.arena = c->arena}, report = {.arena = c->arena};
  PlanLaunch *launches = NEW_ARRAY(c->arena, PlanLaunch, steps.count);
  FOR_EACH (step, steps) {
    step->launch.count = steps.count;
    if (kernels.length) text_add(&kernels, "\n");
    launches[step->launch.number] = cuda_function(c, &step->launch, &kernels);
    report_launch(c, &step->stage, &step->launch, &report);
    plan->arch_specific |= step->launch.function.arch_specific;
  }
  report_scratch(c, workspace, &report);
  plan->kernels = text_string(&kernels);
  plan->report = text_string(&report);
  plan->launches = launches;
  plan->launch_count = steps.count;
  plan->workspace_bytes = formula_of(c->arena, workspace);
  plan->faults = c->faults.items;
  plan->fault_count = c->faults.count;
  plan->candidate_count = c->candidate_count;
}

tk_status lower_kernel(Ir *ir, const Kernel *kernel, const Facts *facts, Plan *plan) {
  Compilation c = {ir, ir->arena, kernel, facts, .stored.arena = ir->arena, .candidate_count = 1};
  StageList statements = {0}, stages = {0};
  TRY(specialise(&c, &statements));
  *plan = (Plan){.operations = least_operations(ir, statements),
                 .bytes = least_bytes(ir, statements, false)};
  StageList fused = fuse(&c, join_epilogues(&c, statements), recast_as_chain, claim_for_a_skeleton);
  FOR_EACH (stage, fused) add_divided(&c, stage, &stages);
  stages = copy_what_is_still_read(&c, stages);
  StepList steps = {0};
  FOR_EACH (stage, stages) add_step(&c, *stage, &steps);
  write_plan(&c, steps, plan);
  return TK_OK;
}
