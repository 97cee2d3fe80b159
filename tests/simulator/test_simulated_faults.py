"""The simulator finds each planted fault."""

import pytest
import torch

import ptxsim
from tests.simulator import kernels


@pytest.fixture(autouse=True)
def _simulated():
    with ptxsim.simulate(models_time=False):
        yield


@pytest.mark.parametrize(
    ("sizes", "claims_alignment", "fault"),
    [
        ((1026, 1024), False, r"outside(.|\n)*kernels.py:\d+: .*ld\.global"),
        ((2048, 1023), False, r"outside(.|\n)*kernels.py:\d+: .*st\.global"),
        ((2048, 1024), True, "misaligned"),
    ],
    ids=["load", "store", "misaligned"],
)
def test_bad_addresses(sizes, claims_alignment, fault):
    with pytest.raises(ptxsim.KernelFault, match=fault):
        kernels.copy[1,](*map(torch.zeros, sizes), 3, claims_alignment)


def test_the_address_of_a_freed_tensor():
    x, y = torch.ones(1024), torch.zeros(1024)
    launch, addresses = kernels.copy[1,](x, y)[1, 1, 1], (x.data_ptr(), y.data_ptr())
    y.zero_()
    launch(*addresses, 0, False)
    assert y.all()
    del x
    with pytest.raises(ptxsim.KernelFault, match="outside"):
        launch(*addresses, 0, False)


def test_a_grid_that_is_too_tall():
    with pytest.raises(ptxsim.KernelFault, match="grid"):
        kernels.copy[1, 65536](torch.zeros(1024), torch.zeros(1024))


@pytest.mark.parametrize(
    ("barrier", "shift", "fault"), [(False, 0, "its threads"), (True, 1024, "another block")]
)
def test_races_in_global_memory(barrier, shift, fault):
    with pytest.raises(ptxsim.KernelFault, match=f"race in global .* {fault}"):
        kernels.reverse_through_memory[2,](*torch.randn(3, 2048), barrier, shift)


def test_a_barrier_orders_a_block():
    x, scratch, y = torch.randn(3, 2, 1024)
    kernels.reverse_through_memory[2,](x, scratch, y, True, 0)
    assert torch.equal(y, x.flip(1))


def test_storing_what_is_already_there_is_no_race():
    y = torch.zeros(1024, dtype=torch.int32)
    kernels.fill_from_each_block[2,](y, 0)
    assert y.eq(7).all()
    with pytest.raises(ptxsim.KernelFault, match="overwrites what another block wrote"):
        kernels.fill_from_each_block[2,](y, 2)


def test_a_race_in_shared_memory():
    x = torch.randn(1, 777)
    with ptxsim.compile_only() as launches:
        kernels.softmax[1,](x, x, 777, 1024)
    binary = launches[0].binary
    without_barriers = ptxsim.machine.Program(binary.ptx.replace("bar.sync", "//"))
    memory = [range(x.data_ptr(), x.data_ptr() + x.nbytes)]
    values = [x.data_ptr(), x.data_ptr(), 777, 0, 0]
    with pytest.raises(ptxsim.KernelFault, match="race in shared"):
        without_barriers.run(
            (1, 1, 1), values, memory, None, shared_bytes=binary.shared_bytes, checks_races=True
        )
