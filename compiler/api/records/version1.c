#include "compiler/api/records/version1.h"

#include "compiler/api/binding/specialise.h"
#include "runtime/base/text.h"
#include "runtime/cache.h"

#include <string.h>

typedef struct {
  int64_t version, variant;
  Hash code;
} Version1Record;

// Version 1 hashed code in which the launches were numbered, not named.
static Hash hash_code(Arena *arena, const Binding *binding, const Plan *plan) {
  Text code = {.arena = arena};
  const char *rest = plan->kernels;
  for (int i = 0; i < plan->launch_count; i++) {
    const char *named = JOIN(arena, ") ", plan->launches[i].symbol, "(\n"),
               *at = strstr(rest, named);
    if (!at) break;
    text_append(&code, rest, at - rest);
    text_printf(&code, ") tk_%s_k%d(\n", binding->kernel->is.name, i);
    rest = at + strlen(named);
  }
  text_add(&code, rest);
  return hash_string((Hash){0}, text_string(&code));
}

static bool read_stored(Hash key, Version1Record *stored) {
  Bytes found;
  *stored = (Version1Record){0};
  if (cache_read(CACHE_TUNING_1, key, &found) && found.size == sizeof *stored)
    memcpy(stored, found.data, sizeof *stored);
  free(found.data);
  return stored->version == 1;
}

// The variants may be in another order by now, so it tries each.
static bool find_winner(Arena *arena, const Binding *binding, Facts facts, const Plan *usual,
                        Hash code, Plan *winner) {
  int count = 1;
  for (int i = 0; i < usual->launch_count; i++)
    if (count < usual->launches[i].is.variant_count) count = usual->launches[i].is.variant_count;
  for (Knob every = {0}; every.variant < count; every.variant++) {
    facts.knobs = (Knobs){&every, 1, 1};
    if (lower_binding(arena, binding, &facts, winner) != TK_OK) continue;
    Hash own = hash_code(arena, binding, winner);
    if (!memcmp(&own, &code, sizeof code)) return true;
  }
  return false;
}

static bool overlaps_launches(const Plan *plan) {
  for (int i = 0; i < plan->launch_count; i++)
    if (plan->launches[i].starts_early) return true;
  return false;
}

Migration migrate_version_1(Arena *arena, const Binding *binding, const Facts *facts,
                            const Plan *usual, Hash key, Record *record) {
  // The code that version 1 hashed has no overlap, which changes neither schedules nor variants.
  Facts serial = *facts;
  Plan serial_plan;
  serial.target.features &= ~HAS_LAUNCH_OVERLAP;
  if (overlaps_launches(usual)) {
    if (!cache_holds_any(CACHE_TUNING_1) ||
        lower_binding(arena, binding, &serial, &serial_plan) != TK_OK)
      return VERSION_1_NONE;
    usual = &serial_plan;
  }
  int gpu[] = {facts->target.arch, facts->target.multiprocessors, facts->target.shared_bytes};
  Hash old_key = hash_bytes(hash_code(arena, binding, usual), gpu, sizeof gpu);
  Version1Record stored;
  Plan winner;
  if (!read_stored(old_key, &stored)) return VERSION_1_NONE;
  if (!find_winner(arena, binding, serial, usual, stored.code, &winner)) return VERSION_1_LAPSED;
  *record = record_of(arena, usual, &winner);
  // The old record stays, since it may serve other calls that have the same code.
  if (record_write(arena, key, *record)) cache_write(CACHE_MIGRATED, old_key, "", 0);
  return VERSION_1_MIGRATED;
}
