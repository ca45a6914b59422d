#include "compiler/schedule/skeleton.h"

#include "compiler/fuse/fuse.h"
#include "compiler/product/claim.h"

// The most particular comes first.
static Claim *const claims[] = {
    claim_product,
    NULL,
};

void claim_for_a_skeleton(Compilation *c, Stage *stage, TensorList *made) {
  for (Claim *const *claim = claims; *claim && !stage->schedule; claim++) (*claim)(c, stage, made);
}
