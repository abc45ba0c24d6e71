"""The manual's examples, run as written on tiny corpora in the datasets' layouts, at `scale=smoke`."""

import itertools
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import lightning
import pytest

from datamodules.corpora.drawing import draw_clip, write_clip
from lightning_app.reports.figures import training_curves
from models import dianet
from sweeps.results import load
from tests.helpers import ffpp_paths, read_csv, write_json

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))}
METHODS = ("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures")
# Tests of their own start the page, Ray and several ranks.
LEFT_OUT = ("executor=ray", "trainer.devices=4", "scale=small")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    root, people = tmp_path_factory.mktemp("corpora"), itertools.count(100)

    def draw(folder, paths):
        for path in paths:
            (root / folder / path).parent.mkdir(parents=True, exist_ok=True)
            write_clip(root / folder / path, draw_clip(next(people), 34))

    for split, pair in {"train": ["001", "002"], "val": ["003", "004"], "test": ["005", "006"]}.items():
        write_json(root / f"FF/splits/{split}.json", [pair])
        draw("FF", ffpp_paths([pair], METHODS))
    draw("FF", ffpp_paths([pair], METHODS[:1], "c40"))
    celebs = {f"Celeb-real/id0_000{n}.mp4": f"Celeb-synthesis/id0_id1_000{n}.mp4" for n in range(3)}
    draw("CELEB", [*celebs, *celebs.values()])
    (root / "CELEB/List_of_testing_videos.txt").write_text("1 {}\n0 {}\n".format(*celebs.popitem()))
    for folder in ("SAMPLE/train_sample_videos", "FULL/dfdc_train_part_0"):
        entries = {f"{folder[0]}{n}.mp4": {"label": "REAL"} for n in range(3)}
        entries |= {f"x{name}": {"label": "FAKE", "original": name} for name in entries}
        draw(folder, entries)
        write_json(root / folder / "metadata.json", entries)
    draw("NAMED", [f"{person}{method}.mp4" for person in "abc" for method in ("", "-swap")])
    draw("LISTED", ["a.mp4", "b.mp4"])
    (root / "LISTED/list.csv").write_text(
        "Filename,Video Ground Truth,Finetuning Set\na.mp4,Real,Test\nb.mp4,Fake,Test\n"
    )
    return {path.name: path for path in root.iterdir()} | {"DFDC": root / "SAMPLE"}


def commands(text, places):
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(line.replace("python sweep.py", "frametell sweep").removeprefix("PYTHONPATH=. "), True)
        if words[:1] != ["frametell"] or words[1] == "ui":
            continue
        dataset = {"data=ffpp": "FF", "data=celebdf": "CELEB", "data=manifest": "LISTED"}
        places = places | {"DIR": next((places[name] for word, name in dataset.items() if word in words), None)}
        words = [word for word in words[1:] if word not in LEFT_OUT]
        words = [word.replace("/shared/ffpp", "FF").replace("/shared/", "") for word in words]
        words = [
            start + equals + str(places.get(end, end)) for start, equals, end in (w.rpartition("=") for w in words)
        ]
        yield words + {"sweep": ["scale=smoke", "seeds=1"], "train": ["scale=smoke"]}.get(words[0], [])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page) and page != "benchmarks.md"])
def test_examples_run(page, corpora, trained, frametell, monkeypatch):
    shutil.copytree(trained, "RUN")
    shutil.copytree(corpora["LISTED"], "FOLDER")
    shutil.copy("FOLDER/a.mp4", "clip.mp4")
    Path("data").mkdir()
    Path("data/ffpp").symlink_to(corpora["FF"])
    monkeypatch.syspath_prepend(Path().absolute())
    for module in ("mine", "xray"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    small, trainer, model = (
        {"backbone": "resnet10t", "pretrained": False, "stage": 2, "width": 8},
        lightning.Trainer,
        dianet.DIANet,
    )
    ran = 0
    for language, text in blocks(page):
        if named := re.match(r"# (\w+\.(?:yaml|py))(?:, for: (.*))?\n", text):
            Path(named[1]).write_text(text)
            language, text = "sh", named[2] or ""
        if language == "python":
            with monkeypatch.context() as patch:
                patch.setattr(
                    lightning,
                    "Trainer",
                    lambda **given: trainer(**given | {"devices": 1, "precision": 32}, fast_dev_run=True),
                )
                if "DIANet(" in text:
                    patch.setattr(dianet, "DIANet", lambda **given: model(**given, **small))
                exec(text, {})
            ran += 1
        for words in commands(text, corpora) if language == "sh" else ():
            frametell(*words, *["--dry-run", "--no-estimate"] * ("ablation=regions" in words))
            ran += 1
    assert ran
    if page == "method.md":
        check_worked_example()


def check_worked_example():
    assert sum(text.count("\n") for _, text in blocks("method.md")) <= 60
    runs = sorted(Path("xray-sweep/runs").iterdir())
    for run, weight in zip(runs, (0.1, 1.0), strict=True):
        (epoch,) = json.loads((run / "training.json").read_text())["history"]
        assert epoch["train_loss"] == pytest.approx(epoch["train_label"] + weight * epoch["train_mask"], abs=1e-4)
        logged = [row["head_norm"] for row in read_csv(next(run.glob("logs/*/*/metrics.csv"))) if row["head_norm"]]
        assert [float(value) for value in logged] == pytest.approx([epoch["head_norm"]], abs=1e-5)
    curves = {axes.get_title("left"): axes.lines for axes in training_curves(load(Path("xray-sweep"))).axes}
    assert len(curves["train mask"]) == 2


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, heading in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", PAGES[page].read_text()):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.is_file()
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
