"""The stages, as Triton functions of the form `stage(task, *pointers, sizes, form)`.

`task` numbers a tile of work. It is None in a launch of the stage on its own, where it means the
program's id; `compose` passes a number. `sizes` holds the run-time integers and `form` the
compile-time choices. A pointer that is None leaves out the work that goes with it.
"""
