#include "compiler/target/target.h"

#include <math.h>
#include <stddef.h>
#include <strings.h>

enum {
  KB = 1 << 10,
  MB = 1 << 20,
  AMPERE = HAS_ASYNC_COPY | HAS_MMA,
  LARGE_AMPERE = AMPERE | HAS_FAST_F64_MMA,
  ADA = AMPERE | HAS_F8_MMA,
  HOPPER = ADA | HAS_FAST_F64_MMA | HAS_VECTOR_ATOMICS | HAS_SPECIFIC_CODE | HAS_WGMMA |
           HAS_CLOSE_TANH | HAS_PAIRED_EXTREMES | HAS_LAUNCH_OVERLAP,
  SMALL_BLACKWELL =
      ADA | HAS_VECTOR_ATOMICS | HAS_SPECIFIC_CODE | NEEDS_MORE_REGISTERS | HAS_LAUNCH_OVERLAP,
  BLACKWELL = SMALL_BLACKWELL | HAS_TCGEN05,
};

// Of the peaks that a data sheet or the driver gives, what a card keeps up under load.
static const double SUSTAINED_SHARE = 0.9;

// Memory rates that differ by less than this factor are those of one card.
static const double SAME_RATE = 1.1;

// By architecture, with the usual card of each first. The rates of the H100 and H200 are measured,
// and the others' are nine tenths of their data sheets'.
static const Target targets[] = {
    {"t4", 75, 40, 64 * KB, 1, 0, 1024, 1200, 0.28e6, 4 * MB, 64, 2, 1024},
    {"a100", 80, 108, 163 * KB, 1, LARGE_AMPERE, 2048, 1410, 1.8e6, 40 * MB, 64, 32, 2048},
    {"a10", 86, 72, 99 * KB, 1, AMPERE, 1536, 1500, 0.54e6, 6 * MB, 128, 2, 1024},
    {"orin", 87, 16, 163 * KB, 1, AMPERE, 1536, 1170, 0.18e6, 4 * MB, 128, 2, 2048},
    {"t239", 88, 12, 99 * KB, 1, AMPERE, 1536, 900, 0.09e6, 1 * MB, 128, 2, 1024},
    {"l40s", 89, 142, 99 * KB, 1, ADA, 1536, 2400, 0.78e6, 96 * MB, 128, 2, 1024},
    {"rtx4090", 89, 128, 99 * KB, 1, ADA, 1536, 2500, 0.9e6, 72 * MB, 128, 2, 512},
    {"h100", 90, 132, 227 * KB, 8, HOPPER, 2048, 1755, 3.0e6, 50 * MB, 128, 64, 4096},
    {"h100-pcie", 90, 114, 227 * KB, 8, HOPPER, 2048, 1500, 1.8e6, 50 * MB, 128, 64, 4096},
    {"h200", 90, 132, 227 * KB, 8, HOPPER, 2048, 1755, 4.2e6, 60 * MB, 128, 64, 4096},
    {"b200", 100, 148, 227 * KB, 8, BLACKWELL, 2048, 1800, 7.0e6, 126 * MB, 128, 64, 8192},
    {"b300", 103, 148, 227 * KB, 8, BLACKWELL, 2048, 1800, 7.0e6, 126 * MB, 128, 2, 8192},
    {"thor", 110, 20, 227 * KB, 8, BLACKWELL, 1536, 1400, 0.25e6, 32 * MB, 128, 2, 8192},
    {"rtx5090", 120, 170, 99 * KB, 8, SMALL_BLACKWELL, 1536, 2400, 1.6e6, 96 * MB, 128, 2, 512},
    {"gb10", 121, 48, 99 * KB, 8, SMALL_BLACKWELL, 1536, 2200, 0.25e6, 24 * MB, 128, 2, 1024},
};

const Target *target_row(int index) {
  return index < (int)(sizeof targets / sizeof *targets) ? &targets[index] : NULL;
}

const Target *target_named(const char *name) {
  const Target *row;
  for (int i = 0; (row = target_row(i)); i++)
    if (!strcasecmp(row->name, name)) break;
  return row;
}

const Target *usual_target(int arch) {
  const Target *usual = targets, *row;
  for (int i = 0; (row = target_row(i)); i++)
    if (row->arch <= arch && row->arch > usual->arch) usual = row;
  return usual;
}

Target target_of_gpu(const Gpu *gpu) {
  double memory_rate = SUSTAINED_SHARE * gpu->memory_kilohertz / 1e3 * 2 * gpu->memory_bus_bits / 8;
  Target target = *usual_target(gpu->arch);
  target.name = "this GPU";
  target.megahertz = SUSTAINED_SHARE * gpu->kilohertz / 1e3;
  target.l2_bytes = gpu->l2_bytes;
  if (memory_rate) target.memory_rate = memory_rate; // a GPU on the host's memory may not know it
  const Target *row;
  for (int i = 0; (row = target_row(i)); i++)
    if (row->arch == gpu->arch && row->multiprocessors == gpu->multiprocessors &&
        fabs(log(row->memory_rate / memory_rate)) < log(SAME_RATE))
      target = *row;
  target.arch = gpu->arch;
  target.multiprocessors = gpu->multiprocessors;
  target.shared_bytes = gpu->shared_bytes;
  return target;
}

Target target_limited_to(Target target, const Target *row) {
  target.features &= row->features | NEEDS_MORE_REGISTERS;
  if (target.shared_bytes > row->shared_bytes) target.shared_bytes = row->shared_bytes;
  if (target.largest_cluster > row->largest_cluster) target.largest_cluster = row->largest_cluster;
  return target;
}
