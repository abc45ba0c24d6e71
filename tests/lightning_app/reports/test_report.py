import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA

from experiments.config.compose import parse, resolve
from experiments.evaluation.tables import write_parquet
from lightning_app.reports import figures, main_plot, report
from models import metrics
from sweeps.results import load
from sweeps.summary import summarise
from tests.helpers import folder_corpus, invented_sweep, read_csv

MARKUP = "<img src=x onerror=alert(1)>&$x_{1}$|"
GRID = "ablation=own.yaml"


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def gcb_wins_on_test_and_lab_on_validation(labels, split):
    return 3.0 if labels["gcb"] == (split == "test") and labels["lab"] else 0.5


def invented_search(shift):
    """Turn a grid over the learning rate into a search's results."""
    Path("own.yaml").write_text("experiment: dianet\ngrid: {model.lr: [0.000123456789, 0.00234567891, 0.0345678912]}")
    grid = load(invented_sweep(GRID, shift))
    trials = [
        replace(one, trial=replace(one.trial, swept={"trial": number} | one.trial.swept))
        for number, one in enumerate(grid.finished)
    ]
    about = grid.about | {"columns": ["trial", "lr"], "cells": [], "reference": None}
    return replace(grid, about=about, finished=trials)


@pytest.mark.parametrize(
    ("words", "kind", "entries"),
    [
        ("ablation=reference_interval grid.interval=[1,2,10]", "curve", {"95% CI", "reference", "best on validation"}),
        ("ablation=robustness grid.level=[1,2]", "curve", {"h264", "dropped_frames", "95% CI", "reference"}),
        ("ablation=branches", "bars", {"95% CI", "reference", "best on validation"}),
        ("ablation=flow_cross_dataset", "heat map", set()),
        ("search", "search", {"complete", "best so far", "best on validation"}),
    ],
)
def test_plot_suits_the_ablation_and_its_legend_explains_the_marks(words, kind, entries):
    results = invented_search(lambda *_: 1) if words == "search" else load(invented_sweep(words, groups=12))
    cells = summarise(results)
    assert main_plot.kind(results, cells) == kind
    figure = main_plot.main_plot(results, cells)
    figure.savefig("main.png", dpi=30)
    assert entries <= set(legend(figure) if entries else ())


def test_verdicts_need_seeds_and_the_best_is_named_from_validation(frametell):
    one = report.write(invented_sweep("ablation=branches", gcb_wins_on_test_and_lab_on_validation))
    assert [cell.verdict for cell in one.cells] == ["reference", *["needs more seeds"] * 3]
    assert "one seed cannot show" in one.finding
    five = report.write(invented_sweep("ablation=branches seeds=5", gcb_wins_on_test_and_lab_on_validation))
    rows = read_csv(Path("out/tables/summary.csv"))
    assert [row["verdict"] for row in rows] == ["reference", *["not distinguishable"] * 2, "better"]
    aucs = [float(row["video_auc"]) for row in read_csv(Path("out/results.csv"))]
    assert float(rows[3]["difference"]) == pytest.approx((sum(aucs[15:]) - sum(aucs[:5])) / 5, abs=1e-5)
    assert five.finding.startswith(f"On demo (synthetic), +GCB +LAB ({sum(aucs[15:]) / 5:.3f}) is better than baseline")
    assert "Best on validation video AUC: +LAB," in five.page.read_text()
    assert [cell.best for cell in five.cells] == [False, True, False, False]
    assert not report.write(Path("out")).fresh


def test_every_cell_that_ties_for_best_is_marked(frametell):
    made = report.write(invented_sweep("ablation=branches", lambda labels, _: 50 * labels["gcb"]))
    assert [row["model"] for row in made.tables["summary"].plain()] == ["baseline", "+LAB", "+GCB ★", "+GCB +LAB ★"]
    assert made.best == "Tied for best on validation video AUC: +GCB and +GCB +LAB, with 1.000."


def test_finding_gives_neighbours_on_a_numeric_axis_as_a_range(frametell):
    words = "ablation=reference_interval grid.interval=[1,2,3,10,20,21,22]"
    made = report.write(invented_sweep(words, lambda labels, _: 50 * (labels["interval"] in (10, 20, 22))))
    assert "interval 1 to 3 and 21 are worse than interval 10" in made.finding
    assert "interval 10, 20 and 22, with 1.000" in made.best


@pytest.mark.parametrize("recorded", [True, False])
def test_best_is_never_named_across_validation_sets(recorded, frametell):
    """Older runs did not record their validation videos."""
    folder = invented_sweep("ablation=split_leakage", lambda labels, _: 5 if "LEAKY" in labels["split"] else 0)
    for file in folder.rglob("training.json") if recorded else ():
        edit(file, validation_hash=file.parent.name)
    made = report.write(folder)
    assert made.cells[1].means["val_video_auc"] > made.cells[0].means["val_video_auc"]
    assert not any(cell.best for cell in made.cells)
    assert "2 different sets of videos" in made.best
    assert "by_group (seed 0) calls" in made.page.read_text()


def test_remark_of_one_cell_names_that_cell(frametell):
    folder = invented_sweep("ablation=branches")
    for file in folder.rglob("metrics.json"):
        edit(file, notes=["Everyone's.", *["It trains on self-blends alone."] * ("True_lab-True" in str(file))])
    assert report.write(folder).notes[1:] == ["Everyone's.", "Only for +GCB +LAB: It trains on self-blends alone."]


def test_every_table_keeps_the_warnings_and_names_its_protocol(trained, frametell):
    shutil.copytree(trained, "run")
    frametell("report", "run")
    for file in (Path(f"run/tables/{name}.{form}") for name in ("summary", "test_sets") for form in ("md", "tex")):
        printed = " ".join(line for line in file.read_text().splitlines() if not line.startswith("%"))
        assert all(words in printed for words in ("scale is smoke", "random weights", "the frametell protocol"))
    page = Path("run/report.html").read_text()
    assert page.count("image/jpeg") == page.count("<figure>")  # The demo's faces are drawn, so they need no asking.
    invented_sweep("ablation=branches protocol=deepfakebench", methods="ab")
    frametell("report", "out")
    files = [Path("out/results.csv"), Path("out/report.html"), *Path("out/tables").glob("*.*")]
    assert len(files) == 12
    assert all("deepfakebench" in file.read_text() for file in files)


def test_search_is_ranked_and_rounded_and_says_whether_the_lead_is_real(frametell):
    made = report.write_results(invented_search(lambda labels, _: 4 if labels["lr"] > 0.01 else 1e3 * labels["lr"] / 3))
    rows = made.tables["summary"].plain()
    assert [(row["trial"], row["learning rate"]) for row in rows] == [
        ("2 ★", "0.0346"),
        ("1", "0.00235"),
        ("0", "0.000123"),
    ]
    assert "Trial 2 (learning rate 0.0346)" in made.finding
    assert "is real for these two models" in made.finding
    lucky = invented_search(lambda labels, split: 4 if labels["lr"] > 0.01 and split == "val" else 1)
    assert "may be chance" in report.write_results(lucky, again=True).finding


def test_too_few_groups_is_said_once_with_the_count_and_the_remedy(frametell):
    shown = frametell("report", invented_sweep("ablation=reference_interval grid.interval=[1,2,10]", groups=1))
    for text in (shown, re.sub(r'href="[^"]*"', "", Path("out/report.html").read_text())):
        assert text.lower().count("too few groups") == 1
        assert all(words in text for words in ("demo has 1", "a verdict in this table 7", "data.split=all"))
    assert Path("out/tables/summary.md").read_text().partition("\n")[0].count("interval") == 1


def test_new_metric_reaches_the_table_and_the_page(frametell, monkeypatch):
    monkeypatch.setitem(metrics.METRICS, "tpr_at_10_fpr", lambda rows: 0.123)
    page = report.write(invented_sweep("ablation=branches")).page.read_text()
    assert read_csv(Path("out/results.csv"))[0]["video_tpr_at_10_fpr"] == "0.123"
    assert all(name in page for name in ("video TPR at 10% FPR", "frame TPR at 1% FPR"))


def test_any_logged_value_gets_a_curve_for_each_cell():
    Path("own.yaml").write_text("experiment: dianet\ngrid: {model.dropout: [0.0, 0.1, 0.2]}")
    folder = invented_sweep(GRID)
    for number, file in enumerate(sorted(folder.rglob("training.json"))):
        extra = {"mask_loss": number} if number else {}
        edit(file, history=[{"epoch": epoch, "train_loss": 1.0, **extra} for epoch in range(2)])
    panels = {axes.get_title("left"): axes for axes in figures.training_curves(load(folder)).axes}
    assert {line.get_label(): list(line.get_ydata()) for line in panels["mask loss"].lines} == {
        "dropout 0.1": [1, 1],
        "dropout 0.2": [2, 2],
    }


def test_embeddings_are_drawn_by_label_and_method_on_their_principal_components():
    results, vectors = load(invented_sweep("ablation=branches")), np.random.default_rng(0).normal(size=(9, 20))
    columns = {"label": ["real", "fake", "fake"] * 3, "method": ["", "a", "b"] * 3, "embedding": list(vectors)}
    for one in results.finished:
        write_parquet(one.trial.folder / "embeddings.parquet", pa.table(columns))
    figure = {name: figure for name, _, figure in figures.figures(results, summarise(results))}["embeddings"]
    assert legend(figure) == ["real", "fake, a", "fake, b"]
    drawn = figure.axes[0].collections[1].get_offsets().data
    assert abs(drawn) == pytest.approx(abs(PCA(2).fit_transform(vectors)[1::3]))


def test_papers_figure_stands_beside_ours_with_the_departures(frametell):
    made = report.write(invented_sweep("ablation=cross_dataset ffpp.root=f celebdf.root=c seeds=1 patience=3"))
    assert [(cell.title, cell.test_set, cell.paper) for cell in made.cells if cell.paper] == [
        ("experiment=dianet", "ffpp", {"auc": 0.988}),
        ("experiment=dianet", "celebdf", {"auc": 0.704}),
    ]
    assert all(text in made.page.read_text() for text in ("Hu et al. 2021", "no public code", "sets patience=3"))
    assert "paper's AUC" in Path("out/tables/summary.md").read_text()


def test_mistakes_come_with_the_threshold_and_the_count_of_the_others(frametell):
    made = report.write(invented_sweep("ablation=branches gcb=true lab=true", lambda *_: 0.2))
    (one,) = made.results.finished
    fitted, rows = one.metrics["calibration"]["video"], read_csv(one.trial.folder / "predictions.csv")
    threshold = 1 / (1 + np.exp(-fitted["slope"] * fitted["threshold"] - fitted["offset"]))
    wrong = sum((float(row["score"]) > threshold) != (row["label"] == "fake") for row in rows)
    page = made.page.read_text()
    assert all(words in page for words in (f"threshold, {threshold:.3f}", f"There are {wrong - 12} more"))


@pytest.mark.whole
def test_page_shows_in_a_browser_from_one_file_and_names_stay_text(trained, frametell, page):
    root = folder_corpus(Path("data"), [20, 21])
    # Each file is there under both labels, so half of the videos are mistakes whatever the model does.
    names = {f"{start}{label}.mp4": label for start in ("=1+1", MARKUP) for label in ("real", "fake")}
    for name in names:
        shutil.copy(root / "real/0020.mp4", root / name)
    (root / "list.csv").write_text(
        "path,label,method\n" + "".join(f"{name},{label},=2{MARKUP}\n" for name, label in names.items())
    )
    frametell("evaluate", trained, "data=manifest", "data.root=data", "data.split=all", "output=out")
    assert "image/jpeg" not in Path("out/report.html").read_text()
    frametell("report", "out", "--faces")
    for name in ("roc", "training"):
        assert Path(f"out/figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert Path(f"out/figures/{name}.png").read_bytes().startswith(b"\x89PNG")
    shutil.move("out/report.html", "alone.html")
    requests, dialogs = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("dialog", dialogs.append)
    page.set_viewport_size({"width": 480, "height": 900})
    page.goto(Path("alone.html").absolute().as_uri())
    assert (len(requests), dialogs) == (1, [])
    assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [1280, 1280, 128, 128]
    assert page.evaluate("document.documentElement.scrollWidth") == 480
    assert page.locator("p").first.inner_text().startswith("On manifest, DIANet has a video AUC of 0.500")
    assert "Trained on 4 real and 4 fake videos (shuffled) of demo" in page.inner_text("body")
    assert any(MARKUP in text for text in page.locator("figcaption").all_inner_texts())
    for file in Path("out").rglob("*.csv"):
        assert not [text for row in read_csv(file) for text in (*row, *row.values()) if text.startswith("=")]

    with page.expect_download() as download:
        page.click("a[download='test_sets.md']")
    assert Path(download.value.path()).read_text() == Path("out/tables/test_sets.md").read_text()
    page.locator("#summary button").first.click()
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.press("textarea", "Control+V")
    assert page.input_value("textarea") == Path("out/tables/summary.tex").read_text()


def test_report_of_a_moved_run_gives_a_command_that_leads_to_its_settings(frametell):
    words = ["experiment=model_a", "scale=smoke", "samples.size=[32,40]", "model.lr=1e-5", "test.b.cast=1", "seed=3"]
    frametell("train", *words, "output=run")
    shutil.move("run", "moved")
    assert json.dumps(frametell.json("report", "moved")["results"]).count("test_set") == 2
    command = re.search(r"<pre>(frametell .*)</pre>", Path("moved/report.html").read_text())[1].replace("&#39;", "'")
    assert resolve(parse(shlex.split(command)[2:])).identity() == resolve(parse(words)).identity()
    assert "no folder of a run" in frametell.error("report", ".")
