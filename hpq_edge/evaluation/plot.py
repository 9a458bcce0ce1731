"""Draws an evaluation's results as one picture."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = {"method": "C0", "frozen": "C7", "finetune": "C3", "joint": "C2", "faiss": "C1"}
MAX_LABELLED_TASKS = 12  # a larger matrix has no room for its numbers


def draw(records: list[dict[str, Any]], means: dict[str, dict[str, Any]], path: Path) -> None:
    """Save the method's accuracy matrices, and every contestant's curves and mAP.

    `records` are those of `run_benchmark`, and `means` is their `summary`.
    """
    figure = Figure(figsize=(14, 8), layout="constrained")
    axes = figure.subplot_mosaic([["matrix", "matrix curve", "map"], ["code_matrix", "code_matrix curve", "map"]])
    for key, title in (("matrix", "backbone features"), ("code_matrix", "codes")):
        _draw_matrix(axes[key], [record[key] for record in records if record["name"] == "method"])
        axes[key].set(title=f"The method's kNN accuracy on {title}", xlabel="on task", ylabel="after task")
        _draw_curves(axes[f"{key} curve"], records, key)
        axes[f"{key} curve"].set(title="The mean over the tasks so far", xlabel="after task", ylabel="accuracy, %")
    _draw_bars(axes["map"], means)
    figure.savefig(path, dpi=100)


def _draw_matrix(axes: Axes, matrices: list[list[list[float]]]) -> None:
    """Draw the mean of the seeds' triangular matrices."""
    tasks = len(matrices[0])
    padded = [[row + [np.nan] * (tasks - len(row)) for row in matrix] for matrix in matrices]
    mean = np.mean(padded, 0)
    axes.imshow(mean, cmap="summer", extent=(0.5, tasks + 0.5, tasks + 0.5, 0.5))
    axes.locator_params(integer=True)
    if tasks <= MAX_LABELLED_TASKS:
        for after in range(tasks):
            for on in range(after + 1):
                axes.text(on + 1, after + 1, f"{mean[after, on]:.0f}", ha="center", va="center")


def _draw_curves(axes: Axes, records: list[dict[str, Any]], key: str) -> None:
    tasks = max(len(record.get(key, ())) for record in records)
    for name, colour in COLOURS.items():
        matrices = [record[key] for record in records if record["name"] == name and key in record]
        if not matrices:
            continue
        curve = np.mean([[np.mean(row) for row in matrix] for matrix in matrices], 0)
        after = np.arange(tasks - len(curve), tasks) + 1
        if name == "joint":  # it has one point, at the end
            axes.plot(after, curve, "*", color=colour, label=name, markersize=14)
        else:
            axes.plot(after, curve, "o-", color=colour, label=name, markersize=5)
    axes.locator_params("x", integer=True)
    axes.legend()


def _draw_bars(axes: Axes, means: dict[str, dict[str, Any]]) -> None:
    heights = [mean.get("map", 0) for mean in means.values()]
    bars = axes.bar(list(means), heights, color=[COLOURS[name] for name in means])
    axes.bar_label(bars, fmt="%.1f")
    axes.set(title="mAP of the codes, all classes", ylabel="%")
    axes.margins(y=0.1)
