"""The definition of every op in plain PyTorch, which the kernels are checked against."""
