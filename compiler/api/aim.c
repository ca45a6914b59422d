#include "compiler/api/aim.h"

#include "runtime/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static tk_status find_row(const char *name, const char *named_by, const Target **row) {
  if ((*row = target_named(name))) return TK_OK;
  char known[512];
  int length = 0;
  for (int i = 0; target_row(i); i++)
    length += snprintf(known + length, sizeof known - length, "%s%s",
                       !i                  ? ""
                       : target_row(i + 1) ? ", "
                                           : " and ",
                       target_row(i)->name);
  return fail(TK_ERROR_ARGUMENT, "%s`%s` is no GPU that tkc knows; it knows %s", named_by, name,
              known);
}

tk_status aim_at_gpu(const Gpu *gpu, Target *target) {
  *target = target_of_gpu(gpu);
  const char *name = getenv("TKC_PLAN_AS");
  const Target *row;
  if (!name || !*name) return TK_OK;
  TRY(find_row(name, "TKC_PLAN_AS: ", &row));
  *target = target_limited_to(*target, row);
  return TK_OK;
}

static tk_status parse_arch(Arena *arena, const char *word, Aim *aim) {
  const Target *row;
  for (int i = 0; (row = target_row(i)); i++)
    for (int specific = 0; specific <= target_has(row, HAS_SPECIFIC_CODE); specific++)
      if (!strcmp(word, arena_printf(arena, "sm_%d%s", row->arch, specific ? "a" : ""))) {
        *aim = (Aim){*row, specific};
        return TK_OK;
      }
  return fail(TK_ERROR_ARGUMENT,
              "`%s` is no architecture that tkc knows, such as sm_75, sm_80, sm_86, sm_89, "
              "sm_90, sm_100 or sm_120",
              word);
}

static Aim *aim_with_arch(AimList aims, int arch) {
  FOR_EACH (aim, aims)
    if (aim->target.arch == arch) return aim;
  return NULL;
}

static int by_falling_arch(const void *one, const void *other) {
  return ((const Aim *)other)->target.arch - ((const Aim *)one)->target.arch;
}

tk_status aim_at_names(Arena *arena, const char *archs, const char *card, AimList *aims) {
  const Target *row = NULL;
  if (card) TRY(find_row(card, "", &row));
  if (row && !archs) PUSH(arena, *aims, (Aim){*row, false});
  for (char *rest = archs ? JOIN(arena, archs) : NULL; rest;) {
    Aim aim = {0};
    TRY(parse_arch(arena, strsep(&rest, ","), &aim));
    Aim *same = aim_with_arch(*aims, aim.target.arch);
    if (same)
      *same = aim;
    else
      PUSH(arena, *aims, aim);
  }
  qsort(aims->items, aims->count, sizeof(Aim), by_falling_arch);
  if (!row) return TK_OK;
  Aim *its = aim_with_arch(*aims, row->arch);
  if (!its)
    return fail(TK_ERROR_ARGUMENT, "the GPU `%s` is sm_%d, not %s", row->name, row->arch, archs);
  its->target = *row;
  return TK_OK;
}
