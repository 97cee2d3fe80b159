"""The tables, with the figures that the papers print."""

from dataclasses import dataclass, replace

from ..settings import Attention


@dataclass(frozen=True)
class Row:
    """`paper` has a figure for each of the table's metrics, then any millions of parameters."""

    network: str
    attention: Attention
    paper: tuple[float, ...] = ()
    recipe: str | None = None  # None is the network's own.
    on_reference: bool = False


@dataclass(frozen=True)
class Table:
    title: str  # Any source comes first, before a colon.
    metrics: tuple[str, ...]
    rows: tuple[Row, ...]
    seeds: tuple[int, ...] = (0,)

    def on_other_data(self, name: str) -> "Table":
        """Without the paper's figures and its name, which belong to the paper's data."""
        subject = self.title.rpartition(": ")[2]
        rows = tuple(replace(row, paper=()) for row in self.rows)
        return replace(self, title=f"{name}: {subject}", rows=rows)


def _blocks(network: str, **figures: tuple[float, ...]) -> tuple[Row, ...]:
    return tuple(Row(network, Attention(block), paper) for block, paper in figures.items())


def _fusions(network: str, **figures: tuple[float, ...]) -> tuple[Row, ...]:
    # "random" is the default, and leaving it unsaid shares the run with Table 3.
    special = {"none": Attention("none"), "random": Attention("meca")}
    return tuple(
        Row(network, special.get(fusion, Attention("meca", fusion=fusion)), paper)
        for fusion, paper in figures.items()
    )


def _pools(network: str, **figures: tuple[float, ...]) -> tuple[Row, ...]:
    return tuple(
        Row(network, Attention("se", pool), paper, "zhu-sgd") for pool, paper in figures.items()
    )


def _against_se(title: str, wide: Row, narrow: Row) -> Table:
    se_8 = Row(_RESNET, Attention("se", reduction=8), (36.19, 12.59, 7.253))
    se_16 = Row(_RESNET, Attention("se", reduction=16), (36.96, 12.64, 6.624))
    return Table(title, _ERRORS, (se_8, wide, se_16, narrow))


def _li(number: str, network: str, none: float, se: float, clocal: float) -> Table:
    rows = _blocks(network, none=(none,), se=(se,), clocal=(clocal,))
    return Table(f"Li, Table {number}: {network}", ("accuracy",), rows, seeds=(0, 1, 2, 3, 4))


_ERRORS = ("top1_error", "top5_error")
_EFFICIENTNET, _REGNET, _RESNET = "efficientnet-b0", "regnet-y-800mf", "resnet50-half"

TABLES = {
    "zhu-1": Table(
        "Zhu et al., Table 1: MECA's fusions",
        _ERRORS,
        _fusions(
            _EFFICIENTNET,
            none=(38.43, 13.92),
            mul=(37.95, 13.19),
            avg=(38.02, 13.97),
            adaptive=(38.46, 13.88),
            random=(36.81, 13.12),
        ),
    ),
    "zhu-2": Table(
        "Zhu et al., Table 2: MECA's branches",
        _ERRORS,
        _fusions(
            _EFFICIENTNET,
            none=(38.43, 13.92),
            mlp=(38.84, 13.97),
            grouped=(38.32, 13.92),
            random=(36.81, 13.12),
        )
        + _fusions(
            _REGNET,
            none=(42.06, 16.33),
            mlp=(41.77, 15.47),
            grouped=(40.82, 15.49),
            random=(41.04, 15.41),
        ),
    ),
    "zhu-3": Table(
        "Zhu et al., Table 3: blocks in classifiers (without SFNEA)",
        _ERRORS,
        _blocks(
            _EFFICIENTNET,
            none=(38.43, 13.92, 3.499),
            se=(38.24, 13.63, 4.126),
            gsop=(39.82, 14.14, 5.132),
            srm=(42.39, 15.14, 3.535),
            eca=(38.62, 14.09, 3.499),
            gct=(37.95, 13.71, 3.526),
            fca=(39.22, 14.49, 4.126),
            cag=(37.26, 12.75, 18.542),
            gsaca=(37.76, 13.84, 3.929),
            meca=(36.81, 13.12, 4.113),
        )
        + _blocks(
            _REGNET,
            none=(42.06, 16.33, 4.880),
            se=(41.32, 15.75, 5.720),
            gsop=(44.01, 17.09, 7.370),
            srm=(41.85, 16.57, 4.898),
            eca=(42.18, 16.43, 4.880),
            gct=(41.90, 16.20, 4.894),
            fca=(43.07, 16.91, 5.720),
            cag=(41.70, 15.15, 9.109),
            gsaca=(40.32, 14.69, 5.102),
            meca=(41.04, 15.41, 5.584),
        ),
    ),
    "zhu-4": Table(
        "Zhu et al., Table 4: blocks in detectors (without SFNEA)",
        ("ap", "ap50", "ap75"),
        _blocks(
            "ssdlite320",
            none=(14.2, 28.4, 12.3, 1.650),
            se=(14.6, 28.9, 13.3, 2.466),
            gsop=(13.3, 25.8, 12.0, 4.109),
            srm=(13.3, 26.6, 11.6, 1.662),
            eca=(14.0, 28.2, 12.1, 1.650),
            gct=(14.2, 28.7, 12.4, 1.659),
            cag=(13.9, 27.5, 12.6, 4.907),
            gsaca=(15.3, 30.3, 13.8, 1.954),
            meca=(15.0, 30.0, 13.4, 2.398),
        )
        + _blocks(
            "retinanet",
            none=(12.8, 25.5, 11.5, 14.542),
            se=(14.0, 27.6, 12.6, 15.799),
            gsop=(14.0, 28.5, 12.5, 18.016),
            srm=(11.6, 23.9, 9.8, 14.572),
            eca=(13.9, 27.9, 12.3, 14.542),
            gct=(12.1, 24.2, 10.8, 14.564),
            cag=(13.6, 26.9, 12.5, 24.602),
            gsaca=(14.7, 29.0, 13.0, 15.267),
            meca=(14.2, 28.4, 12.5, 15.727),
        ),
    ),
    "zhu-5": Table(
        "Zhu et al., Table 5: pools in SE",
        _ERRORS,
        _pools(_EFFICIENTNET, avg=(37.72, 12.64), max=(38.06, 13.20), ghp=(36.61, 12.23))
        + _pools(_REGNET, avg=(44.71, 17.59), max=(43.32, 16.63), ghp=(42.89, 16.83)),
    ),
    "zhu-6": _against_se(
        "Zhu et al., Table 6: SE against GSACA with average pooling",
        Row(_RESNET, Attention("gsaca", "avg", group_width=32), (36.36, 12.46, 6.720)),
        Row(_RESNET, Attention("gsaca", "avg", group_width=16), (36.15, 12.43, 6.358)),
    ),
    "zhu-7": _against_se(
        "Zhu et al., Table 7: SE against MECA with average pooling",
        Row(_RESNET, Attention("meca", "avg", reduction=16, group_width=32), (36.42, 12.25, 7.180)),
        Row(_RESNET, Attention("meca", "avg", reduction=32, group_width=16), (36.34, 12.41, 6.588)),
    ),
    "li-2": _li("II", "plain-cnn", 84.5, 85.6, 86.8),
    "li-4": _li("IV", "all-cnn", 88.7, 89.4, 90.8),
    "li-6": _li("VI", "small-resnet", 86.7, 87.4, 88.3),
    "fashion-mnist": Table(
        "The kernels against the reference",
        ("accuracy",),
        _blocks("tiny-cnn", none=(), se=())
        + tuple(
            Row("tiny-cnn", Attention(block), on_reference=on_reference)
            for block in ("clocal", "gsaca", "meca")
            for on_reference in (False, True)
        ),
        seeds=(0, 1, 2),
    ),
}
