"""Learning curves: a panel for each task that runs were trained on."""

from itertools import cycle, product
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from rwm_lit.evaluation.report.comparison import Comparison


@rc_context({"text.parse_math": False})
def draw_curves(comparison: Comparison, path: Path) -> bool:
    """The line is the mean over seeds and the band their range. False if no result has a curve."""
    panels: dict[str, dict[str, list[dict[int, float]]]] = {}
    for (method, _), by_seed in comparison.cells.items():
        runs = [result for result in by_seed.values() if len(result.curve) > 1]
        if runs:
            panel = panels.setdefault(runs[0].settings["data.env.name"], {})
            panel[method] = [dict(run.curve) for run in runs]
    if not panels:
        return False
    looks = cycle(product(["-", "--", ":"], [f"C{i}" for i in range(10)]))
    look_of, lines = dict(zip(comparison.methods, looks, strict=False)), {}
    figure = Figure(figsize=(2.5 + 4 * len(panels), 3.6), layout="constrained")
    for i, (task, methods) in enumerate(sorted(panels.items()), 1):
        axes = figure.add_subplot(1, len(panels), i)
        for method, curves in methods.items():
            steps = sorted(set.intersection(*map(set, curves)))
            table = np.array([[curve[step] for step in steps] for curve in curves])
            style, colour = look_of[method]
            (lines[method],) = axes.plot(steps, table.mean(0), style, color=colour)
            axes.fill_between(steps, table.min(0), table.max(0), color=colour, alpha=0.12, lw=0)
        axes.set(title=task, xlabel="iteration", ylabel="val/success", ylim=(0, 1))
        axes.spines[["top", "right"]].set_visible(False)
    labels = [f" {method}" for method in lines]  # a leading underscore would hide the entry
    figure.legend(list(lines.values()), labels, loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
    return True
