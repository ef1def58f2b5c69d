"""NVIDIA GPUs and their MIG slices, through NVML."""
