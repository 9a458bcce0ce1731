"""The picture of an evaluation."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure


def draw(records: list[dict[str, Any]], means: dict[str, dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(15, 3.8), layout="constrained")
    grid, by_features, by_codes, retrieval = figure.subplots(1, 4)
    for axes, key, title in ((by_features, "matrix", "backbone features"), (by_codes, "code_matrix", "codes")):
        tasks = max(len(record.get(key, ())) for record in records)
        for colour, name in enumerate(means):
            curves = [[np.mean(row) for row in r[key]] for r in records if r["name"] == name and key in r]
            if curves:
                after = np.arange(tasks - len(curves[0]), tasks) + 1
                axes.plot(after, np.mean(curves, 0), "o-", color=f"C{colour}", label=name)
        axes.set(title=f"kNN on {title}, tasks so far", xlabel="after task", ylabel="accuracy, %")
        axes.locator_params("x", integer=True)
    by_features.legend()

    matrices = [record["matrix"] for record in records if record["name"] == "method"]
    square = np.mean([[row + [np.nan] * (len(matrix) - len(row)) for row in matrix] for matrix in matrices], 0)
    figure.colorbar(grid.imshow(square, extent=(0.5, len(square) + 0.5, len(square) + 0.5, 0.5)), ax=grid)
    grid.set(title="The method's accuracy matrix", xlabel="on task", ylabel="after task")
    grid.locator_params(integer=True)

    heights, colours = [mean.get("map", 0) for mean in means.values()], [f"C{n}" for n in range(len(means))]
    retrieval.bar_label(retrieval.bar(list(means), heights, color=colours), fmt="%.1f")
    retrieval.set(title="mAP of the codes, all classes", ylabel="%")
    figure.savefig(path, dpi=110)
