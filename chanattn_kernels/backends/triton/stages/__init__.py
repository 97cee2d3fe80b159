"""One file for each stage: what it computes, its kernels, and then their launches.

Names in capitals are compile-time constants, in a kernel's parameters and in the tuples among them.
`Context.launch` binds pointers by their names. A kernel that takes `first_program` can share a
launch with others; see `launcher.side_by_side`.
"""
