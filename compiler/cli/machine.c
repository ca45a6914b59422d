// tkc devices and tkc cache: what this machine has.
#include "compiler/cli/commands.h"
#include "compiler/cli/gpu.h"
#include "compiler/cli/report.h"

#include <stdio.h>
#include <stdlib.h>

static const char *spell_version(int version) {
  return format("%d.%d", version / 1000, version % 1000 / 10);
}

static void print_gpu(int device) {
  tk_device_info gpu = describe_gpu(device);
  printf("cuda:%-2d %s, sm_%d\n", device, gpu.name, gpu.arch);
  printf("        %d multiprocessors, %.1f GiB of memory, %d KiB of L2, %d KiB shared a block\n",
         gpu.multiprocessors, (double)gpu.memory_bytes / (1 << 30), gpu.l2_bytes >> 10,
         gpu.shared_bytes >> 10);
  printf("        peak %d MHz and %.0f GB/s", gpu.peak_clock_mhz,
         2e-3 * gpu.peak_memory_clock_mhz * gpu.memory_bus_bits / 8);
  if (gpu.power_limit_watts)
    printf("; now %d MHz, %d of %d W", gpu.clock_mhz, gpu.power_watts, gpu.power_limit_watts);
  putchar('\n');
}

// To lack a GPU is an answer to this question, not a failure.
int command_devices(const Options *options) {
  (void)options;
  int count, version;
  const char *path;
  if (tk_device_count(&count) == TK_OK)
    for (int device = 0; device < count; device++) print_gpu(device);
  else
    printf("cuda    no GPU: %s\n", tk_last_error());
  puts("cpu     the reference evaluator");
  if (tk_driver_version(&version) == TK_OK) printf("driver  CUDA %s\n", spell_version(version));
  if (tk_nvrtc_version(&version, &path) == TK_OK)
    printf("NVRTC   %s, %s\n", spell_version(version), path);
  else
    printf("NVRTC   none: %s\n", tk_last_error());
  return EXIT_SUCCESS;
}

int command_cache(const Options *options) {
  tk_cache_info cache = {.struct_size = sizeof cache};
  require(tk_cache_describe(&cache));
  const char *held = format("%llu entr%s, %.1f MiB", (unsigned long long)cache.entries,
                            cache.entries == 1 ? "y" : "ies", (double)cache.bytes / (1 << 20));
  if (options->clear_cache) {
    require(tk_cache_clear());
    printf("%s: removed %s\n", cache.directory, held);
  } else {
    printf("%s: %s of at most %.0f\n", cache.directory, held, (double)cache.byte_limit / (1 << 20));
    if (cache.tuning_records)
      printf("tuning records: %llu\n", (unsigned long long)cache.tuning_records);
    if (cache.unmigrated_records)
      printf("tuning records of version 1 that are unused so far, or have lapsed: %llu\n",
             (unsigned long long)cache.unmigrated_records);
  }
  return EXIT_SUCCESS;
}
