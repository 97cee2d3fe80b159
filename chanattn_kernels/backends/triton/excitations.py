"""Each excitation as phases of steps.

`forward` gives the phases from z to the gate. `backward` gives those from the gate's gradient to
the weights' gradients and, unless it is None, to dz.
"""

from dataclasses import replace

from triton import cdiv, next_power_of_2

from ...ops import FIXED_BLENDS, Op
from .kernels import filters, gsamlp, mixed
from .kernels.arithmetic import float_bits
from .kernels.vectors import VectorForm, VectorSizes
from .steps import Buffer, Phase, Step, Vector
from .vector_steps import Operand, VectorSteps

_CLIPPING = ("relu", "hardswish", "hardsigmoid")


def _reading(nonlinearity: str) -> str:
    return "clip" if nonlinearity in _CLIPPING else ""


class Excitation:
    def __init__(self, op: Op, steps: VectorSteps, channels: int) -> None:
        self.op, self.steps, self.channels = op, steps, channels
        self.memory, self.saved = steps.memory, steps.memory.saved

    def prepare(self) -> Phase:
        """Steps that need only the weights, and so can share the squeeze's launch."""
        return []

    def forward(self, z: Operand, gate: Buffer) -> list[Phase]:
        raise NotImplementedError

    def backward(self, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Phase]:
        raise NotImplementedError

    def _inner_gradient(self, width: int, dz: Buffer | None, *names: str) -> Buffer | None:
        """Room for the gradient between two layers, if the first one has use for it."""
        is_needed = dz or any(map(self.memory.gradient, names))
        return self.memory.scratch(self.steps.batch * width) if is_needed else None


class Grouped(Excitation):
    def forward(self, z: Operand, gate: Buffer) -> list[Phase]:
        layer = self.steps.layer("weight")
        return [[self.steps.linear(layer, z, gate, writes_shuffled=self.op.shuffle)]]

    def backward(self, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Phase]:
        steps, layer = self.steps, self.steps.layer("weight")
        upstream = Operand(dgate, shuffled=self.op.shuffle)
        dweight = steps.weight_gradient(layer, upstream, z)
        return [[steps.linear(layer, upstream, dz, transposed=True), dweight]]


class GSAMLP(Excitation):
    _SLOPES = ("z_slope", "theta_slope", "omega_slope")

    def forward(self, z: Operand, gate: Buffer) -> list[Phase]:
        op, steps = self.op, self.steps
        sizes = steps.sizes(steps.layer("w"), z.vector.parts)._replace(
            dropout=float_bits(op.dropout),
            factor=float_bits(1 / (1 - op.dropout) if op.dropout < 1 else 0),
        )
        # Each block of columns repeats the first layer, so one should cover the group.
        columns = min(max(next_power_of_2(sizes.outputs), 16), 128)
        needs_more_registers = z.vector.parts > 1 or self.memory.dtype.itemsize == 8
        rows = min(steps.most_rows, 2 if needs_more_registers else 8)
        kind = "sigmoid" if op.scale else ""
        form = VectorForm(steps.dtype, rows, columns, 16, z.reading, kind)
        buffers = (
            gate,
            *map(self.saved, ("gate_slope", "blends", *self._SLOPES)),
            z.vector.buffer,
            *map(Buffer, ("theta", "omega", "w")),
            Buffer("noise") if op.drops else None,
        )
        return [[Step(gsamlp.gsamlp, buffers, sizes, form, steps.tasks(sizes, form))]]

    def backward(self, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Phase]:
        steps, last = self.steps, self.steps.layer("w")
        dlogit = Operand(dgate, self.saved("gate_slope"))
        dblend = self._inner_gradient(self.channels, dz, "theta", "omega")
        first = [
            steps.linear(last, dlogit, dblend, transposed=True),
            steps.weight_gradient(last, dlogit, self.saved("blends")),
        ]
        if dblend is None:
            return [first]
        inner = Operand(Vector(dblend), shuffled=True)
        dtheta = inner._replace(slope=self.saved("theta_slope"))
        domega = inner._replace(slope=self.saved("omega_slope"), reading="difference")
        second = [
            steps.weight_gradient(steps.layer("theta"), dtheta, z),
            steps.weight_gradient(steps.layer("omega"), domega, z),
        ]
        if dz:
            sizes = steps.sizes(last)
            form = steps.form(sizes, inner, transposed=True)
            buffers = (dz, dblend, *map(self.saved, self._SLOPES), Buffer("theta"), Buffer("omega"))
            tasks = steps.tasks(sizes, form)
            second.append(Step(gsamlp.gsamlp_gradient, buffers, sizes, form, tasks))
        return [first, second]


class Mixed(Excitation):
    def forward(self, z: Operand, gate: Buffer) -> list[Phase]:
        op, steps = self.op, self.steps
        sizes = steps.sizes(steps.layer("w1"), z.vector.parts)
        form = steps.form(sizes, z)
        hidden = self.memory.needed("hidden", steps.batch * sizes.outputs)
        slopes = map(self.saved, ("w1_slope", "w2_slope"))
        buffers = (hidden, *slopes, z.vector.buffer, Buffer("w1"), Buffer("w2"))
        first = Step(mixed.mixed_hidden, buffers, sizes, form, steps.tasks(sizes, form))

        fusion = self.memory.given("fusion")
        kind = op.fusion if fusion or op.fusion == "mul" else "fixed"
        if op.tosses:
            fusion, kind = Buffer("noise"), "coin"
        blend = FIXED_BLENDS.get(op.fusion, FIXED_BLENDS["avg"])
        grouped = steps.sizes(steps.layer("theta"), z.vector.parts)
        branches = mixed.BranchSizes(
            grouped._replace(factor=float_bits(blend)), steps.sizes(steps.layer("w3"))
        )
        form = steps.form(grouped, z, kind=kind)
        buffers = (
            gate,
            *map(self.saved, ("w3_slope", "theta_slope", "fusion_slope")),
            *(z.vector.buffer, hidden, Buffer("w3"), Buffer("theta"), fusion),
        )
        second = Step(mixed.mixed_gate, buffers, branches, form, steps.tasks(grouped, form))
        return [[first], [second]]

    def backward(self, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Phase]:
        steps = self.steps
        w3, theta = steps.layer("w3"), steps.layer("theta")
        dense = Operand(dgate, self.saved("w3_slope"))
        grouped = Operand(dgate, self.saved("theta_slope"))
        blend = Operand(dgate, self.saved("fusion_slope"), "difference")
        dhidden = self._inner_gradient(w3.inputs, dz, "w1", "w2")
        partial, dfusion = steps.filter_weight_gradient("fusion", blend, None, self.channels)
        first = [
            steps.linear(w3, dense, dhidden, transposed=True),
            steps.weight_gradient(w3, dense, self.saved("hidden")),
            steps.weight_gradient(theta, grouped, z),
            partial,
        ]
        second = [dfusion]
        if dhidden:
            for name in ("w1", "w2"):
                inner = Operand(Vector(dhidden), self.saved(f"{name}_slope"))
                second.append(steps.weight_gradient(steps.layer(name), inner, z))
        if dz:
            sizes = steps.sizes(theta, dgate.parts)
            branches = mixed.BranchSizes(sizes, steps.sizes(steps.layer("w1"), transposed=True))
            form = steps.form(sizes, grouped, transposed=True)
            buffers = (
                *(dz, dgate.buffer, dhidden),
                *map(self.saved, ("w1_slope", "w2_slope", "theta_slope")),
                *map(Buffer, ("w1", "w2", "theta")),
            )
            tasks = steps.tasks(sizes, form)
            second.append(Step(mixed.mixed_gradient, buffers, branches, form, tasks))
        return [first, second]


class SqueezeExcite(Excitation):
    def forward(self, z: Operand, gate: Buffer) -> list[Phase]:
        steps, given, saved = self.steps, self.memory.given, self.saved
        w1, w2 = steps.layer("w1"), steps.layer("w2")
        hidden = self.memory.needed("hidden", steps.batch * w1.outputs)
        inner = Operand(Vector(hidden))
        return [
            [steps.linear(w1, z, hidden, saved("hidden_slope"), given("b1"), kind=self.op.act)],
            [steps.linear(w2, inner, gate, saved("gate_slope"), given("b2"), kind=self.op.gate)],
        ]

    def backward(self, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Phase]:
        dhidden = self._inner_gradient(self.steps.layer("w1").outputs, dz, "w1", "b1")
        dlogit = Operand(dgate, self.saved("gate_slope"), _reading(self.op.gate))
        phases = [self._layer_gradients("w2", "b2", dlogit, self.saved("hidden"), dhidden)]
        if dhidden:
            inner = Operand(Vector(dhidden), self.saved("hidden_slope"), _reading(self.op.act))
            phases.append(self._layer_gradients("w1", "b1", inner, z, dz))
        return phases

    def _layer_gradients(
        self,
        weight: str,
        bias: str,
        upstream: Operand,
        source: Buffer | None,
        dsource: Buffer | None,
    ) -> Phase:
        steps, layer = self.steps, self.steps.layer(weight)
        return [
            steps.linear(layer, upstream, dsource, transposed=True),
            steps.weight_gradient(layer, upstream, source),
            steps.batch_sum(bias, upstream, steps.batch),
        ]


class ECA(Excitation):
    def forward(self, z: Operand, gate: Buffer) -> list[Phase]:
        return [[self._filter(z, gate, Buffer("weight"), None, self.op.gate)]]

    def backward(self, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Phase]:
        dlogit = Operand(dgate, self.saved("gate_slope"), _reading(self.op.gate))
        partial, dweight = self.steps.filter_weight_gradient("weight", dlogit, z, self.channels)
        return [[self._signal_gradient(dz, dlogit, Buffer("weight")), partial], [dweight]]

    def _shape(self) -> tuple[int, int]:
        """The number of signals in z, and of taps."""
        return 1, self.memory.inputs["weight"].numel()

    def _tiling(self, source: Operand) -> tuple[VectorSizes, VectorForm]:
        signals, length = self._shape()
        channels, parts = self.channels, source.vector.parts
        sizes = VectorSizes(self.steps.batch, 1, channels, signals * channels, parts, length)
        return sizes, VectorForm(self.steps.dtype, 1, 128, 8, source.reading)

    def _filter(
        self, z: Operand, gate: Buffer, taps: Buffer, bias: Buffer | None, kind: str
    ) -> Step:
        sizes, form = self._tiling(z)
        buffers = (gate, self.saved("gate_slope"), z.vector.buffer, taps, bias)
        tasks = self.steps.tasks(sizes, form)
        return Step(filters.channel_filter, buffers, sizes, replace(form, kind=kind), tasks)

    def _signal_gradient(
        self, dz: Buffer | None, dlogit: Operand, taps: Buffer | None
    ) -> Step | None:
        if dz is None:
            return None
        sizes, form = self._tiling(dlogit)
        sizes = sizes._replace(groups=self._shape()[0])
        tasks = self.steps.tasks(sizes, form)
        return Step(filters.signal_gradient, (dz, *dlogit.buffers, taps), sizes, form, tasks)


class CLocal(ECA):
    _FOLDED = ("mix", "mix_bias", "taps")

    def prepare(self) -> Phase:
        sizes, form = self._folding(1)
        self.filters = self.memory.needed("filters", 3 * sizes.hidden)
        buffers = (self.filters, *map(Buffer, self._FOLDED))
        return [Step(filters.fold, buffers, sizes, form, cdiv(sizes.hidden, form.columns), False)]

    def forward(self, z: Operand, gate: Buffer) -> list[Phase]:
        return [[self._filter(z, gate, self.filters, Buffer("bias"), "sigmoid")]]

    def backward(self, z: Buffer, dgate: Vector, dz: Buffer | None) -> list[Phase]:
        steps, dlogit = self.steps, Operand(dgate, self.saved("gate_slope"))
        partial_sums, dbias = steps.filter_weight_gradient("bias", dlogit, None, self.channels)
        first = [self._signal_gradient(dz, dlogit, self.saved("filters")), partial_sums]
        second = [dbias]
        if any(gradients := tuple(map(self.memory.gradient, self._FOLDED))):
            length = self._shape()[1]
            step, partial = steps.filter_gradient(dlogit, z, self.channels, length, "clocal")
            sizes, form = self._folding(partial.parts)
            buffers = (*gradients, partial.buffer, *map(Buffer, self._FOLDED))
            tasks = cdiv(sizes.inputs, form.depth)
            first.append(step)
            second.append(Step(filters.unfold, buffers, sizes, form, tasks, False))
        return [first, second]

    def _shape(self) -> tuple[int, int]:
        return 2, self.memory.inputs["taps"].shape[1]

    def _folding(self, parts: int) -> tuple[VectorSizes, VectorForm]:
        features, length = self.memory.inputs["taps"].shape
        sizes = VectorSizes(0, 1, 0, features, parts, length)
        return sizes, VectorForm(self.steps.dtype, 1, 16, 64)


EXCITATIONS: dict[str, type[Excitation]] = {
    "grouped": Grouped,
    "gsamlp": GSAMLP,
    "mixed": Mixed,
    "se": SqueezeExcite,
    "eca": ECA,
    "clocal": CLocal,
}
