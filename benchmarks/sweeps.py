"""What a sweep costs beyond its trainings, with W&B logging offline; and the statistics of a large one."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from benchmarks.measure import alone, command, row
from experiments.config.compose import as_words, parse
from experiments.evaluation.uncertainty import VideoScores, compare, interval
from sweeps.plan import plan

app = typer.Typer()


@app.command()
def overhead(counts: str = "10,100") -> None:
    """Trials that each have a training of their own. All but the time inside their epochs counts as overhead."""
    command("prepare", "scale=smoke")
    row("trials", "wall s", "in epochs s", "overhead s a trial", "peak MB", "run again s")
    for count in map(int, counts.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            words = ["sweep", "ablation=branches", "gcb=true", "lab=true", "scale=smoke", f"output={folder}"]
            words += [f"grid.model.lr={[(n + 1) / 10**5 for n in range(count)]}", "wandb.mode=offline"]
            wall, memory = command(*words)
            histories = [json.loads(file.read_text())["history"] for file in Path(folder).rglob("training.json")]
            training = sum(epoch["seconds"] for history in histories for epoch in history)
            row(len(histories), wall, training, (wall - training) / count, round(memory), command(*words)[0])


@app.command()
def regions(words: list[str], cells_timed: int = 3) -> None:
    """The 15 cells of `regions`, beside `frametell train` for each. Those cost about the same, so some are timed."""
    command("prepare", *words)
    configs = plan(parse(["ablation=regions", *words])).configs
    with tempfile.TemporaryDirectory() as folder:
        ours = command("sweep", "ablation=regions", *words, "seeds=1", "wandb.mode=offline", f"output={folder}/all")[0]
        places = np.linspace(0, len(configs) - 1, cells_timed).astype(int)
        each = [
            command("train", *as_words(configs[n]), "wandb.mode=offline", f"output={folder}/{n}")[0] for n in places
        ]
    plain = np.mean(each) * len(configs)
    row("one train a cell s", "sweep s", "x faster")
    row(plain, ours, plain / ours)


def _statistics(cells: int, videos: int, seeds: int) -> tuple[float, float]:
    from sklearn.metrics import roc_auc_score

    random, fake = np.random.default_rng(0), np.arange(videos) % 2 == 1
    made = [
        VideoScores(np.arange(videos), fake, np.arange(videos) // 2, random.normal(fake, 1, (seeds, videos)))
        for _ in range(cells)
    ]
    start = time.perf_counter()
    for scored in made:
        interval(scored)
        compare(scored, made[0], False, cells - 1)
    ours, start, timed = time.perf_counter() - start, time.perf_counter(), 50
    for _ in range(timed):
        drawn = np.arange(videos).reshape(-1, 2)[random.integers(videos // 2, size=videos // 2)].ravel()
        roc_auc_score(fake[drawn], made[0].logits[0, drawn])
    return ours, (time.perf_counter() - start) / timed * len(made[0].resampled) * cells * seeds


@app.command()
def statistics(cells: int = 30, seeds: int = 3) -> None:
    """Intervals and verdicts, beside scikit-learn's AUC on as many resamples, of which 50 are timed."""
    row("cells", "seeds", "videos", "ours s", "plain s", "x faster", "peak MB")
    for videos in (5000, 50_000):
        (ours, plain), memory = alone(_statistics, cells, videos, seeds)
        row(cells, seeds, f"{videos:,}", ours, plain, plain / ours, round(memory))


if __name__ == "__main__":
    app()
