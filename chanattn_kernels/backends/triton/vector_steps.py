"""The steps that excitations share: layers, and the gradients of their weights."""

from typing import Any, NamedTuple

from triton import cdiv

from .kernels.filters import filter_gradient
from .kernels.linear import batch_sum, linear, weight_gradient
from .kernels.vectors import VectorForm, VectorSizes
from .map_geometry import sum_dtype
from .memory import Memory
from .rules import Rule
from .steps import Buffer, Step, Vector

_LONG_SUM = 128
_MOST_CHUNKS = 64


class Layer(NamedTuple):
    """A weight by name, seen as (groups, outputs, inputs)."""

    weight: str
    groups: int
    outputs: int
    inputs: int


class Operand(NamedTuple):
    """A vector, and how `kernels.vectors.read_vector` is to read it."""

    vector: Vector
    slope: Buffer | None = None
    reading: str = ""
    shuffled: bool = False

    @property
    def buffers(self) -> tuple[Buffer, Buffer | None]:
        return self.vector.buffer, self.slope


class VectorSteps:
    def __init__(self, memory: Memory, rule: Rule, batch: int) -> None:
        self.memory, self.batch = memory, batch
        self.dtype = sum_dtype(memory.dtype)
        self.most_rows = 1 if rule.chains else 16

    def layer(self, name: str) -> Layer:
        shape = self.memory.inputs[name].shape
        is_grouped = name in ("weight", "theta", "omega", "w")
        return Layer(name, *shape) if is_grouped else Layer(name, 1, shape[0], shape[1])

    def sizes(self, layer: Layer, parts: int = 1, transposed: bool = False) -> VectorSizes:
        widths = (layer.inputs, layer.outputs) if transposed else (layer.outputs, layer.inputs)
        return VectorSizes(self.batch, layer.groups, *widths, parts)

    def form(self, sizes: VectorSizes, source: Operand, **options: Any) -> VectorForm:
        """For `grouped_product`."""
        is_deep = sizes.inputs >= max(_LONG_SUM, 2 * sizes.outputs)
        rows, columns, depth = (4, 4, _LONG_SUM * 2) if is_deep else (16, 32, 16)
        rows = min(rows, self.most_rows)
        options.update(reading=source.reading, reads_shuffled=source.shuffled)
        return VectorForm(self.dtype, rows, columns, depth, **options)

    def tasks(self, sizes: VectorSizes, form: VectorForm) -> int:
        """Those of `vector_tile`."""
        return cdiv(self.batch, form.rows) * sizes.groups * cdiv(sizes.outputs, form.columns)

    def linear(
        self,
        layer: Layer,
        source: Operand,
        result: Buffer | None,
        slope: Buffer | None = None,
        bias: Buffer | None = None,
        **options: Any,
    ) -> Step | None:
        if result is None:
            return None
        sizes = self.sizes(layer, source.vector.parts, options.get("transposed", False))
        form = self.form(sizes, source, **options)
        buffers = (result, slope, *source.buffers, Buffer(layer.weight), bias)
        return Step(linear, buffers, sizes, form, self.tasks(sizes, form))

    def weight_gradient(
        self, layer: Layer, gradient: Operand, source: Buffer | None
    ) -> Step | None:
        if not (result := self.memory.gradient(layer.weight)):
            return None
        form = VectorForm(
            self.dtype, 32, 32, 16, gradient.reading, reads_shuffled=gradient.shuffled
        )
        tasks = layer.groups * cdiv(layer.outputs, form.rows) * cdiv(layer.inputs, form.columns)
        sizes = self.sizes(layer, gradient.vector.parts)
        return Step(weight_gradient, (result, *gradient.buffers, source), sizes, form, tasks, False)

    def batch_sum(self, name: str, gradient: Operand, rows: int) -> Step | None:
        """The gradient of the weight `name`, as the sum of the operand's rows."""
        if not (result := self.memory.gradient(name)):
            return None
        width = self.memory.inputs[name].numel()
        sizes = VectorSizes(rows, 1, width, 0, gradient.vector.parts)
        form = VectorForm(self.dtype, 1, 32, 32, gradient.reading)
        tasks = cdiv(width, form.columns)
        return Step(batch_sum, (result, *gradient.buffers), sizes, form, tasks, False)

    def filter_gradient(
        self, gradient: Operand, z: Buffer | None, channels: int, length: int, kind: str = ""
    ) -> tuple[Step, Vector]:
        """Partial gradients of a filter; with no z and one tap, partial sums of the operand."""
        form = VectorForm(self.dtype, 1, 128, 4, gradient.reading, kind)
        chunks = min(cdiv(self.batch, form.depth), _MOST_CHUNKS)
        signals, width = (3, 2 * channels) if kind == "clocal" else (1, channels)
        partial = self.memory.scratch(chunks * signals * length)
        sizes = VectorSizes(self.batch, chunks, channels, width, gradient.vector.parts, length)
        buffers = (partial, *gradient.buffers, z)
        step = Step(filter_gradient, buffers, sizes, form, chunks * length, False)
        return step, Vector(partial, chunks)

    def filter_weight_gradient(
        self, name: str, gradient: Operand, z: Buffer | None, channels: int
    ) -> tuple[Step | None, Step | None]:
        """Two phases for the gradient of one filter or, with no z, of one number."""
        if not self.memory.gradient(name):
            return None, None
        length = self.memory.inputs[name].numel()
        first, partial = self.filter_gradient(gradient, z, channels, length)
        return first, self.batch_sum(name, Operand(Vector(partial.buffer)), partial.parts)
