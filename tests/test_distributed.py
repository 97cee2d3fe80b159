"""DDP and FSDP2 in two real processes."""

from tests.support.processes import run_python


def test_two_ranks_whose_random_branches_differ_keep_equal_weights():
    launch = [
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    done = run_python(
        "-m",
        "torch.distributed.run",
        *launch,
        "-m",
        "tests.support.two_ranks",
        GLOO_SOCKET_IFNAME="lo",
    )
    assert done.stdout.count("agrees") == 2
