// Tuning records, which the disk cache keeps. A record is filed under the default plan's code, and
// names the winner's code as well as its number, so it lapses when the compiler changes either.
#ifndef TKC_API_TUNING_RECORD_H
#define TKC_API_TUNING_RECORD_H

#include "compiler/ir/facts.h"
#include "runtime/hash.h"
#include "runtime/plan.h"

typedef struct {
  int64_t version, candidate;
  Hash code;
} TuningRecord;

// Whether there is a record for `usual`, the default plan.
bool tuning_read(const Plan *usual, Target target, TuningRecord *record);
bool tuning_names(const TuningRecord *record, const Plan *plan);

// Whether the record could be written.
bool tuning_write(const Plan *usual, Target target, int candidate, const Plan *winner);

#endif
