"""The folders and image files below a folder."""

import functools
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from ..errors import ExperimentError
from .images import is_image

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "lost+found", "$recycle.bin"}


@dataclass(frozen=True)
class Folder:
    """`files` are those at any depth. Their order decides which images are held out."""

    path: Path
    folders: list["Folder"]
    files: list[Path]

    @property
    def name(self) -> str:
        return composed(self.path.name)

    @functools.cached_property
    def images(self) -> list[Path]:
        return [file for file in self.files if is_image(file)]

    @property
    def parts(self) -> list["Folder"]:
        """The subfolders that hold images."""
        return [folder for folder in self.folders if folder.images]

    @property
    def loose_images(self) -> int:
        return len(self.images) - sum(len(folder.images) for folder in self.folders)

    @property
    def is_nested(self) -> bool:
        """Whether most of the images lie in subfolders."""
        return 2 * self.loose_images < len(self.images)

    def unwrapped(self) -> "Folder":
        """Steps through folders that only wrap another, as unpacking an archive leaves them."""
        if self.is_nested and len(self.parts) == 1 and self.parts[0].is_nested:
            return self.parts[0].unwrapped()
        return self


def composed(name: str) -> str:
    """macOS often spells é as e and an accent, and other systems as one character."""
    return unicodedata.normalize("NFC", name)


def abridged(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")


def scan(path: Path, without: Path | None = None, above: tuple[Path, ...] = ()) -> Folder:
    """Leaves out hidden and system entries, and the folder `without`."""
    real = path.resolve()
    if real in above:
        raise ExperimentError(f"{path} is a link to a folder that contains it")
    folders, files = [], []
    for entry in sorted(path.iterdir()):
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
            continue
        if not entry.is_dir():
            files.append(entry)
        elif not (without and entry.samefile(without)):
            folders.append(scan(entry, without, (*above, real)))
            files += folders[-1].files
    return Folder(path, folders, files)
