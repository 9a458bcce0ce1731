"""The picture of an evaluation."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = {"method": "C0", "frozen": "C7", "finetune": "C3", "joint": "C2", "faiss": "C1"}


def draw(records: list[dict[str, Any]], means: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(14, 8), layout="constrained")
    axes = figure.subplot_mosaic([["matrix", "matrix curve", "map"], ["code_matrix", "code_matrix curve", "map"]])
    for key, title in (("matrix", "backbone features"), ("code_matrix", "codes")):
        _matrix(axes[key], [record[key] for record in records if record["name"] == "method"])
        axes[key].set(title=f"The method's kNN accuracy on {title}", xlabel="on task", ylabel="after task")
        _curves(axes[f"{key} curve"], records, key)
        axes[f"{key} curve"].set(title="The mean over the tasks so far", xlabel="after task", ylabel="accuracy, %")
    heights = [mean.get("map", 0) for mean in means.values()]
    axes["map"].bar_label(axes["map"].bar(list(means), heights, color=[COLOURS[name] for name in means]), fmt="%.1f")
    axes["map"].set(title="mAP of the codes, all classes", ylabel="%")
    axes["map"].margins(y=0.1)
    figure.savefig(path, dpi=100)


def _matrix(axes: Axes, matrices: list[list[list[float]]]) -> None:
    square = np.mean([[row + [np.nan] * (len(matrix) - len(row)) for row in matrix] for matrix in matrices], 0)
    axes.imshow(square, cmap="summer", extent=(0.5, len(square) + 0.5, len(square) + 0.5, 0.5))
    axes.locator_params(integer=True)
    if len(square) <= 12:
        for after, on in zip(*np.tril_indices(len(square)), strict=True):
            axes.text(int(on) + 1, int(after) + 1, f"{square[after, on]:.0f}", ha="center", va="center")


def _curves(axes: Axes, records: list[dict[str, Any]], key: str) -> None:
    tasks = max(len(record.get(key, ())) for record in records)
    for name, colour in COLOURS.items():
        if curves := [[np.mean(row) for row in r[key]] for r in records if r["name"] == name and key in r]:
            after, style = np.arange(tasks - len(curves[0]), tasks) + 1, "*" if name == "joint" else "o-"
            axes.plot(after, np.mean(curves, 0), style, color=colour, label=name, markersize=14 if style == "*" else 5)
    axes.locator_params("x", integer=True)
    axes.legend()
