"""The README's chart: a panel of bars for each of the main rows, each on its own linear scale."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.results import Result

ROWS = ("one", "tail", "result", "throughput")
_LABELS = {
    "modhost": "modhost",
    "extism": "Extism (C plugin)",
    "monty": "pydantic-monty",
    "eryx": "pyeryx",
    "node": "node:vm (no sandbox)",
    "pluggy": "pluggy (no sandbox)",
}
_COLOURS = {"modhost": "#0969da", "node": "#d0d7de", "pluggy": "#d0d7de"}


def _panel(axes: Axes, result: Result) -> None:
    rate = result.row.unit == "per second"
    # pluggy's rate would flatten every other bar, so that panel leaves it out.
    names = [name for name in list(_LABELS)[: -1 if rate else None] if name in result.figures]
    medians = [result.figures[name].median for name in names]
    colours = [_COLOURS.get(name, "#6e7781") for name in names]
    bars = axes.barh([_LABELS[name] for name in names], medians, 0.65, color=colours)
    axes.bar_label(bars, [result.show(median) for median in medians], padding=4)
    title = f"{result.row.title}\n{'higher' if rate else 'lower'} is better"
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xticks=[], xlim=(0, max(medians) * 1.25), ylim=(len(_LABELS) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw(results: list[Result], path: Path) -> None:
    shown = [result for result in results if result.row.key in ROWS and result.figures]
    if not shown:
        return
    columns, lines = min(len(shown), 2), (len(shown) + 1) // 2
    with rc_context({"font.size": 9, "svg.hashsalt": "modhost"}):
        figure = Figure(figsize=(4.6 * columns, 2.2 * lines), layout="constrained")
        for place, result in enumerate(shown, 1):
            _panel(figure.add_subplot(lines, columns, place), result)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
