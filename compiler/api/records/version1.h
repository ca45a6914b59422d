// Migrates tuning records of version 1. One is filed under a hash of the default plan's code, and
// holds one variant for all launches and a hash of the winner's code. So it can be found and
// followed only while both are still generated.
#ifndef TKC_API_RECORDS_VERSION1_H
#define TKC_API_RECORDS_VERSION1_H

#include "compiler/api/records/record.h"

typedef enum { VERSION_1_NONE, VERSION_1_LAPSED, VERSION_1_MIGRATED } Migration;

// Looks for a record of `usual`, the default plan, and stores it anew under `key` if it applies.
Migration migrate_version_1(Arena *arena, const Binding *binding, const Facts *facts,
                            const Plan *usual, Hash key, Record *record);

#endif
