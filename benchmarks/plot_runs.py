"""Draw validation curves: python benchmarks/plot_runs.py OUT.png VALIDATION.csv ..."""

import argparse
import csv
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("tables", type=Path, nargs="+")
    args = parser.parse_args()

    figure, axes = pyplot.subplots(figsize=(7.5, 3.6), layout="constrained")
    for table in args.tables:
        rows = list(csv.DictReader(table.read_text().splitlines()))
        minutes = [float(row["seconds"]) / 60 for row in rows]
        axes.plot(minutes, [float(row["success"]) for row in rows], ".-", label=table.stem)
    for name in "solver_ceiling", "blind_floor", "random_floor":
        if level := float(rows[0].get(name, 0)):
            axes.axhline(level, color="grey", linestyle=":", linewidth=1)
            axes.text(0.05, level + 0.01, f"{name.replace('_', ' ')} {level:.2f}", color="dimgrey")
    axes.set(
        xlabel="minutes, warm start included", ylabel="val/success", ylim=(0, 1.07), xlim=(0, None)
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(args.out, dpi=110)


if __name__ == "__main__":
    main()
