// A launch may start before the one before it has ended, if it is launched with the attribute for
// programmatic stream serialisation. Without that, these do nothing.

// The next launch may start once every block has come here or ended.
__device__ inline void let_next_launch_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Until the launch before this one has ended, and what it wrote can be read. The compilers move
// loads through read-only pointers across the instruction, in both directions, but not across a
// loop whose end they cannot foresee.
__device__ inline void wait_for_earlier_launch() {
#if __CUDA_ARCH__ >= 900
  unsigned cycles;
  do asm volatile("griddepcontrol.wait; mov.u32 %0, %%clock;" : "=r"(cycles)::"memory");
  while (!cycles);
#endif
}
