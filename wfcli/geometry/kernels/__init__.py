"""numba kernels for scene analysis. They have their own directory because it keys the kernel cache."""
