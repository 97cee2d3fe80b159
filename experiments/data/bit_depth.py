"""How many bits of its 16-bit files a data set uses. Cameras often fill only 10, 12 or 14."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .. import processes
from ..errors import ExperimentError
from .images import brightest_16_bit_value

_USUAL_DEPTHS = (8, 10, 12, 14, 16)


def common_bit_depth(*splits: list[Path]) -> int:
    """One depth for all images, since their brightness may be what tells the classes apart."""
    peaks = [_peaks(paths) for paths in splits]
    everything = {path: peak for split in peaks for path, peak in split.items()}
    if not everything:
        return 16
    brightest = max(everything, key=everything.__getitem__)
    bits = next(depth for depth in _USUAL_DEPTHS if everything[brightest] < 2**depth)
    for paths, split in zip(splits, peaks, strict=True):
        dark = [path for path, peak in split.items() if peak < 2**bits // 16]
        if bits > 8 and len(dark) > 0.75 * len(paths):
            raise ExperimentError(
                f"{brightest} reaches {everything[brightest]}, and on that scale {len(dark)} of a "
                f"split's {len(paths)} images would be almost black, such as {dark[0]}, which "
                f"reaches {split[dark[0]]}. Pass --bit-depth to say how many bits the images use."
            )
    processes.say(
        f"the 16-bit files reach {everything[brightest]}, so {2**bits - 1} is taken as white; "
        "--bit-depth changes that"
    )
    return bits


def _peaks(paths: list[Path]) -> dict[Path, int]:
    with ThreadPoolExecutor() as pool:
        peaks = zip(paths, pool.map(brightest_16_bit_value, paths), strict=True)
        return {path: peak for path, peak in peaks if peak is not None}
