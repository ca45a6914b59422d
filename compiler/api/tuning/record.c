#include "compiler/api/tuning/record.h"

#include "runtime/cache.h"

#include <string.h>

enum { RECORD_VERSION = 1 };

static Hash code_of(const Plan *plan) { return hash_string((Hash){0}, plan->kernels); }

static Hash key_for(const Plan *usual, Target target) {
  int numbers[] = {target.arch, target.multiprocessors, target.shared_bytes};
  return hash_bytes(code_of(usual), numbers, sizeof numbers);
}

bool tuning_read(const Plan *usual, Target target, TuningRecord *record) {
  Bytes found;
  *record = (TuningRecord){0};
  if (cache_read(CACHE_TUNING, key_for(usual, target), &found) && found.size == sizeof *record)
    memcpy(record, found.data, sizeof *record);
  free(found.data);
  return record->version == RECORD_VERSION && record->candidate >= 0 &&
         record->candidate < usual->candidate_count;
}

bool tuning_names(const TuningRecord *record, const Plan *plan) {
  Hash code = code_of(plan);
  return !memcmp(&code, &record->code, sizeof code);
}

bool tuning_write(const Plan *usual, Target target, int candidate, const Plan *winner) {
  TuningRecord record = {RECORD_VERSION, candidate, code_of(winner)};
  return cache_write(CACHE_TUNING, key_for(usual, target), &record, sizeof record);
}
