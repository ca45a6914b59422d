#include "compiler/target/target.h"

enum {
  KB = 1 << 10,
  MB = 1 << 20,
  AMPERE = HAS_ASYNC_COPY | HAS_MMA,
  BLACKWELL = AMPERE | HAS_VECTOR_ATOMICS,
  HOPPER = BLACKWELL | HAS_WGMMA | HAS_CLOSE_TANH,
};

// By architecture, with the usual card of each first. The rates of the H100 and H200 are measured,
// and the others' are nine tenths of their data sheets'.
static const Target targets[] = {
    {"t4", 75, 40, 64 * KB, 1, 0, 1024, 1200, 0.28e6, 4 * MB, 64, 2, 1024},
    {"a100", 80, 108, 163 * KB, 1, AMPERE, 2048, 1410, 1.8e6, 40 * MB, 64, 32, 2048},
    {"l40s", 89, 142, 99 * KB, 1, AMPERE, 1536, 2400, 0.78e6, 96 * MB, 128, 2, 1024},
    {"rtx4090", 89, 128, 99 * KB, 1, AMPERE, 1536, 2500, 0.9e6, 72 * MB, 128, 2, 512},
    {"h100", 90, 132, 227 * KB, 8, HOPPER, 2048, 1755, 3.0e6, 50 * MB, 128, 64, 4096},
    {"h100-pcie", 90, 114, 227 * KB, 8, HOPPER, 2048, 1500, 1.8e6, 50 * MB, 128, 64, 4096},
    {"h200", 90, 132, 227 * KB, 8, HOPPER, 2048, 1755, 4.2e6, 60 * MB, 128, 64, 4096},
    {"b200", 100, 148, 227 * KB, 8, BLACKWELL, 2048, 1800, 7.0e6, 126 * MB, 128, 64, 8192},
    {"rtx5090", 120, 170, 99 * KB, 8, BLACKWELL, 1536, 2400, 1.6e6, 96 * MB, 128, 2, 512},
};

Target target_of_arch(int arch) {
  const Target *usual = targets;
  for (const Target *row = targets; row < targets + sizeof targets / sizeof *targets; row++)
    if (row->arch <= arch && row->arch > usual->arch) usual = row;
  Target target = *usual;
  target.arch = arch;
  return target;
}
