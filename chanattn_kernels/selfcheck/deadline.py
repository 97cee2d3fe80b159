"""A time limit that also holds while a compiler is running."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Any, TypeVar

Item = TypeVar("Item")

_GRACE_SECONDS = 2
_LONGEST_WAIT = 86400.0  # `poll` takes no infinite time.


def within(seconds: float, produce: Callable[..., Iterable[Item]], *args: Any) -> Iterator[Item]:
    """The items that `produce(*args)` gives in time. It runs in a process of its own."""
    end, context = monotonic() + seconds, multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=_send_all, args=(sender, produce, args))
    worker.start()
    sender.close()
    try:
        while receiver.poll(min(max(end - monotonic(), 0), _LONGEST_WAIT)):
            try:
                item = receiver.recv()
            except EOFError:
                worker.join()
                if worker.exitcode:
                    cause = f"exit code {worker.exitcode}; it may have run out of memory"
                    raise RuntimeError(f"the measuring process died with {cause}") from None
                return
            if isinstance(item, Exception):
                raise item
            yield item
        print(f"Stopped at the time limit of {seconds:g} seconds.", file=sys.stderr)
    finally:
        worker.terminate()
        worker.join(_GRACE_SECONDS)
        worker.kill()


def _send_all(sender: Any, produce: Callable[..., Iterable[Any]], args: tuple[Any, ...]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that it ends its own workers.
    try:
        for item in produce(*args):
            sender.send(item)
    except (AssertionError, ImportError, RuntimeError, TypeError, ValueError) as error:
        sender.send(RuntimeError(str(error)))  # A library's own class may not survive pickling.
