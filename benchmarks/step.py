"""This benchmark is in the package, so that `protosweep selftest` can run it."""

from protosweep.selftests.benchmarks.step import main

if __name__ == "__main__":
    main()
