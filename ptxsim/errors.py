"""What the simulator raises."""


class KernelFault(RuntimeError):
    """What would be an illegal address, a misaligned one, a race or a refused grid on a GPU."""


class Unsupported(NotImplementedError):
    """An instruction that the simulator does not know."""
