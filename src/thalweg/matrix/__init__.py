"""Storage, row blocks, threads and compiled kernels. Internal."""
