"""Zero-padded filters along the channels: ECA's one, and C-Local's three.

C-Local's two linear stages fold into filters of shape (3, k), for the mean, the maximum and ones.
Here `sizes.outputs` is C and `sizes.hidden` is k.
"""

import triton
import triton.language as tl

from .arithmetic import activate, own_task, read, row_sum, write
from .vectors import VectorSizes, read_vector, vector_tile


@triton.jit
def _read_signal(
    z: tl.tensor,
    signal: tl.constexpr,
    parts: tl.tensor,
    sample: tl.tensor,
    channel: tl.tensor,
    mask: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> tl.tensor:
    """Signal 0 or 1 of z, which has `sizes.inputs` values a sample, or for signal 2 ones."""
    inside = mask & (channel >= 0) & (channel < sizes.outputs)
    if signal == 2:
        value = inside.to(form.dtype)
    else:
        reading: tl.constexpr = "max" if signal == 1 else form.reading
        start = z + signal * sizes.outputs
        value = read_vector(start, None, parts, sample, channel, inside, sizes.inputs, reading)
    return value


@triton.jit
def channel_filter(
    task: tl.tensor,
    gate: tl.tensor,
    gate_slope: tl.tensor,
    z: tl.tensor,
    filters: tl.tensor,
    bias: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """One sample a task. With a bias there are three filters."""
    sample, _, channel, live = vector_tile(own_task(task), sizes, form)
    length = sizes.hidden
    total = tl.zeros((form.depth, form.columns), form.dtype)
    for first in range(0, length, form.depth):
        tap = first + tl.arange(0, form.depth)[:, None]
        neighbour = channel + tap - (length - 1) // 2
        for signal in tl.static_range(1 if bias is None else 3):
            value = _read_signal(
                z, signal, sizes.parts, sample, neighbour, tap < length, sizes, form
            )
            total += value * read(filters + signal * length + tap, tap < length)
    logit = tl.sum(total, 0)[None, :]
    if bias is not None:
        logit += read(bias, True)
    result, slope = activate(logit, form.kind)
    tl.store(gate + (sample * sizes.outputs + channel), result, live)
    write(gate_slope, sample * sizes.outputs + channel, slope, live)


@triton.jit
def signal_gradient(
    task: tl.tensor,
    dz: tl.tensor,
    dgate: tl.tensor,
    slope: tl.tensor,
    filters: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """One sample a task. The signals of z take the place of groups."""
    sample, signal, channel, live = vector_tile(own_task(task), sizes, form)
    channels, length = sizes.outputs, sizes.hidden
    total = tl.zeros((form.depth, form.columns), form.dtype)
    for first in range(0, length, form.depth):
        tap = first + tl.arange(0, form.depth)[:, None]
        reader = channel - tap + (length - 1) // 2
        mask = (tap < length) & (reader >= 0) & (reader < channels)
        value = read_vector(dgate, slope, sizes.parts, sample, reader, mask, channels, form.reading)
        total += tl.where(mask, value * read(filters + signal * length + tap, tap < length), 0.0)
    offset = (sample * sizes.groups + signal) * channels + channel
    tl.store(dz + offset, tl.sum(total, 0)[None, :], live)


@triton.jit
def filter_gradient(
    task: tl.tensor,
    partial: tl.tensor,
    dgate: tl.tensor,
    slope: tl.tensor,
    z: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """Partial gradients (chunks, signals, k), each over every `sizes.groups`-th tile of samples.

    With no z the one signal is ones, so that one tap gives the plain sum of dgate · slope.
    """
    signals: tl.constexpr = 3 if form.kind == "clocal" else 1
    channels, length = sizes.outputs, sizes.hidden
    chunk, tap = own_task(task) // length, own_task(task) % length
    for signal in tl.static_range(signals):
        total = tl.zeros((form.depth, form.columns), form.dtype)
        for first in range(chunk * form.depth, sizes.batch, sizes.groups * form.depth):
            sample = (first + tl.arange(0, form.depth)[:, None]).to(tl.int64)
            for start in range(0, channels, form.columns):
                channel = start + tl.arange(0, form.columns)[None, :]
                mask = (sample < sizes.batch) & (channel < channels)
                neighbour = channel + tap - (length - 1) // 2
                total += _read_signal(
                    z, 2 if z is None else signal, 1, sample, neighbour, mask, sizes, form
                ) * read_vector(
                    dgate, slope, sizes.parts, sample, channel, mask, channels, form.reading
                )
        tl.store(partial + (chunk * signals + signal) * length + tap, tl.sum(total))


@triton.jit
def _read_mix(
    mix: tl.tensor, mix_bias: tl.tensor, signal: tl.constexpr, feature: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    return read(mix_bias + feature, mask) if signal == 2 else read(mix + 2 * feature + signal, mask)


@triton.jit
def fold(
    task: tl.tensor,
    filters: tl.tensor,
    mix: tl.tensor,
    mix_bias: tl.tensor,
    taps: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """`filters = [mix, mix_bias]ᵀ @ taps`, over `sizes.inputs` features."""
    features, length = sizes.inputs, sizes.hidden
    tap = own_task(task) * form.columns + tl.arange(0, form.columns)[None, :]
    for signal in tl.static_range(3):
        total = tl.zeros((form.depth, form.columns), form.dtype)
        for first in range(0, features, form.depth):
            feature = first + tl.arange(0, form.depth)[:, None]
            weight = read(taps + feature * length + tap, (feature < features) & (tap < length))
            total += weight * _read_mix(mix, mix_bias, signal, feature, feature < features)
        tl.store(filters + signal * length + tap, tl.sum(total, 0)[None, :], tap < length)


@triton.jit
def unfold(
    task: tl.tensor,
    dmix: tl.tensor,
    dmix_bias: tl.tensor,
    dtaps: tl.tensor,
    partial: tl.tensor,
    mix: tl.tensor,
    mix_bias: tl.tensor,
    taps: tl.tensor,
    sizes: VectorSizes,
    form: tl.constexpr,
) -> None:
    """The gradients of `fold`, from those of `filter_gradient` in `sizes.parts` chunks."""
    length = sizes.hidden
    feature = own_task(task) * form.depth + tl.arange(0, form.depth)[:, None]
    live = feature < sizes.inputs
    dmean = tl.zeros((form.depth, form.columns), form.dtype)
    dpeak, dones = dmean, dmean
    for first in range(0, length, form.columns):
        tap = first + tl.arange(0, form.columns)[None, :]
        mask = live & (tap < length)
        dfilters: tl.tuple = ()
        result = tl.zeros_like(dmean)
        for signal in tl.static_range(3):
            place = signal * length + tap
            dfilter = read_vector(
                partial, None, sizes.parts, 0, place, tap < length, 3 * length, ""
            )
            dfilters += (dfilter,)
            result += dfilter * _read_mix(mix, mix_bias, signal, feature, live)
        write(dtaps, feature * length + tap, result, mask)
        weight = read(taps + feature * length + tap, mask)
        dmean += weight * dfilters[0]
        dpeak += weight * dfilters[1]
        dones += weight * dfilters[2]
    write(dmix, 2 * feature, row_sum(dmean), live)
    write(dmix, 2 * feature + 1, row_sum(dpeak), live)
    write(dmix_bias, feature, row_sum(dones), live)
