"""Checks and times the kernels on this machine. The tests and the benchmark use the same pieces."""
