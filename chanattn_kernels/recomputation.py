"""Makes a recomputation decide as its forward did.

Activation checkpointing runs a forward again during the backward, and needs it to save the same
tensors. By then a hook or a `use_backend` block may have come or gone, and the thread may be
another one. So each decision is noted on the checkpoint, and read back from there.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TypeVar

from .torch_private import Run

Answer = TypeVar("Answer")


def settle(question: Hashable, answer: Answer, runs: Sequence[Run]) -> Answer:
    """`answer` in a forward, and the answer that the forward had in its recomputation.

    `runs` are the checkpoints around the caller, innermost first. The answers to one question come
    back in their order, and the last of them stands if it is asked more often.
    """
    for checkpoint, recomputation in runs:
        if recomputation is None:
            continue
        if answers := vars(checkpoint).get("chanattn_answers", {}).get(question):
            asked = vars(recomputation).setdefault("chanattn_asked", Counter())
            answer = answers[min(asked[question], len(answers) - 1)]
            asked[question] += 1
            break
    for checkpoint, recomputation in runs:
        if recomputation is None:
            notes = vars(checkpoint).setdefault("chanattn_answers", {})
            notes.setdefault(question, []).append(answer)
    return answer
