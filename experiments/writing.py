"""Files that are replaced whole or not at all."""

import contextlib
import os
from pathlib import Path

from .errors import ExperimentError


def write_whole(contents: dict[Path, bytes]) -> None:
    """No file is replaced until all of them are on the disk."""
    partials = {path: path.with_name(f"{path.name}.partial") for path in contents}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with partials[path].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    except OSError as error:
        raise ExperimentError(
            f"cannot write {path}: {error.strerror or error}. Any earlier version of it is "
            "intact. Once that is mended, the same command continues from the last checkpoint."
        ) from error
    finally:
        for partial in partials.values():
            with contextlib.suppress(OSError):
                partial.unlink()
