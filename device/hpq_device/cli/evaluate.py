"""`hpq-edge evaluate`."""

import json
from pathlib import Path
from typing import Any

import click
import msgspec

from hpq_edge.evaluation.presets import PRESETS
from hpq_edge.options import LEARNING, Invocation, shared_options
from hpq_edge.settings import Settings

BASELINES = ("frozen", "finetune", "joint", "faiss")
MOST_TASKS_BY_DEFAULT = 10


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@click.option(
    "--split", type=click.Choice(["class", "data", "domain"]), help="[default: domain if DIR has them, else class]"
)
@click.option(
    "--tasks", type=click.IntRange(1), metavar="N", help="[default: up to 10, with two classes or more in each]"
)
@click.option(
    "--seed", "seeds", type=click.IntRange(0, 2**31), multiple=True, metavar="N", help="Repeatable. [default: 0]"
)
@click.option("--preset", type=click.Choice(list(PRESETS)), help="The paper's settings, under any that you give.")
@click.option(
    "--baseline", "baselines", type=click.Choice([*BASELINES, "none"]), multiple=True, help="Repeatable. [default: all]"
)
@click.option("--depth", type=click.IntRange(1), metavar="N", help="Of mAP. [default: the smallest class, up to 1000]")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="[default: evaluation/ in the state folder]",
)
@shared_options(*LEARNING)
def evaluate(
    call: Invocation,
    folder: Path,
    split: Any,
    tasks: int | None,
    seeds: tuple[int, ...],
    preset: str | None,
    baselines: tuple[str, ...],
    depth: int | None,
    out: Path | None,
) -> None:
    """Benchmark continual learning on DIR/{train,test}/CLASS/ or DIR/DOMAIN/{train,test}/CLASS/.

    Writes results.json and results.png. After an interruption, the same command goes on where it stopped.
    """
    from hpq_edge.console import progress_bar
    from hpq_edge.evaluation import benchmark, plot, scores
    from hpq_edge.evaluation.tasks import read_dataset
    from hpq_export.jobs import run_job

    settings, records = Settings(PRESETS.get(preset or ""), **call.settings.chosen), []
    out = out or call.state.expanduser() / "evaluation"
    with progress_bar() as progress:
        data = read_dataset(folder, settings.model().size, progress)
        split = split or ("domain" if len(data.domains) > 1 else "class")
        fitting = {"class": max(1, len(data.classes) // 2), "domain": len(data.domains), "data": 5}[split]
        depth = min(depth or scores.retrieval_depth(data.train.labels), len(data.train.labels))
        protocol = benchmark.Protocol(split, tasks or min(MOST_TASKS_BY_DEFAULT, fitting), depth)
        (out / "work").mkdir(mode=0o700, parents=True, exist_ok=True)
        chosen_seeds, beside = list(dict.fromkeys(seeds or [settings.training.seed])), list(baselines or BASELINES)
        for record in benchmark.run_benchmark(
            data, protocol, settings, chosen_seeds, beside, out / "work", run_job, progress
        ):
            records.append(record)
            figures = "  ".join(f"{key} {record[key]:.2f}" for key in benchmark.FIGURES if key in record)
            call.emit(record, f"seed {record['seed']}  {record['name']:<9} {figures}  {record.get('precision', '')}")

    means = benchmark.summary(records)
    others = {name: figures for name, figures in means.items() if name != "method"}
    result = {**means["method"], "baselines": others, **vars(protocol), "seeds": chosen_seeds, "out": str(out)}
    used = {**msgspec.to_builtins(settings.model()), **msgspec.to_builtins(settings.training)}
    (out / "results.json").write_text(json.dumps({**result, "settings": used, "runs": records}, indent=1))
    plot.draw(records, means, out / "results.png")
    table = [f"\n{'':<9}" + "".join(f"{key:>10}" for key in benchmark.FIGURES)]
    for name, mean in means.items():
        table.append(
            f"{name:<9}" + "".join(f"{mean[key]:>10.2f}" if key in mean else " " * 10 for key in benchmark.FIGURES)
        )
    call.emit(result, "\n".join([*table, f"\nmAP is at {depth}. The results and their plot are in {out}."]))
