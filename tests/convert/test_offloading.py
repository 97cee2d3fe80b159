"""An accelerated model has the stock gradients when its saved activations are offloaded."""

import pytest
import torch
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import offload_wrapper
from torchvision.models import efficientnet_b0

from .support import assert_same_function, twins, uses_kernels


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
def test_efficientnet_under_offload_wrapper(layout):
    """The wrapper hands the backward a contiguous copy of whatever the forward saved."""
    stages = efficientnet_b0().features[:4].to(torch.float64, memory_format=layout)
    x = torch.randn(2, 3, 32, 32, dtype=torch.float64).contiguous(memory_format=layout)
    stock, fast = twins(stages)
    assert uses_kernels(assert_same_function(stock, offload_wrapper(fast), x))
