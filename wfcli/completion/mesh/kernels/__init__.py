"""numba kernels for meshing. They allocate nothing: callers pass the output and scratch arrays."""
