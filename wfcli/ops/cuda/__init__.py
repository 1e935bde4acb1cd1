"""The CUDA kernels, compiled on first use by NVRTC."""
