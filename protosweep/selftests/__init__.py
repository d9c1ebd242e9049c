"""`protosweep selftest`: checks of each device path against its CPU result, and the GPU benchmarks."""
