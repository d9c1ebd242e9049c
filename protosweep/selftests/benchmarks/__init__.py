"""The benchmarks whose targets are for a GPU. Each times a plain baseline in the same run."""
