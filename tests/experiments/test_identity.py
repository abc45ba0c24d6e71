"""A result is never stale, and a training is never done twice."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

from experiments.config.compose import resolve
from experiments.storage.identity import command_settings, user_code
from lightning_app.predict import predict
from tests.helpers import folder_corpus, read_csv

SMOKE = ("train", "scale=smoke", "experiment=mesonet")
MINE = """
from models.mesonet import MesoNet
from parts import SHIFT

class Mine(MesoNet):
    def forward(self, batch):
        return super().forward(batch) + SHIFT
"""


def history(folder):
    return [epoch["train_loss"] for epoch in json.loads(Path(folder, "training.json").read_text())["history"]]


def logits(folder):
    return [float(row["logit"]) for row in read_csv(Path(folder, "predictions.csv"))]


def trained_now(frametell):
    return "epoch 0," in frametell.err


@pytest.fixture
def own_modules(monkeypatch):
    """Write modules of the user's. Each write forgets the imported ones, as a new command would."""
    monkeypatch.syspath_prepend(Path().absolute())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    written = set()

    def write(**sources):
        for name, source in sources.items():
            Path(f"{name}.py").write_text(source)
        written.update(sources)
        for name in written:
            sys.modules.pop(name, None)
        sys.path_importer_cache.clear()

    yield write
    write()


def test_more_epochs_carry_a_run_on_and_its_evaluation_is_not_mistaken_for_the_old_one(frametell):
    frametell(*SMOKE, "output=run")
    frametell("evaluate", "run", "output=ev")
    shutil.copytree("run", "short")
    frametell(*SMOKE, "trainer.max_epochs=4", "trainer.check_val_every_n_epoch=4", "output=other/long")
    frametell(*SMOKE, "trainer.max_epochs=4", "output=run")
    assert "carries on after its 1 epochs" in frametell.err
    assert not trained_now(frametell)
    assert history("run") == history("other/long")
    assert "max_epochs was 4" in frametell.error(*SMOKE, "output=run")
    assert logits("other/long") != logits("short")
    assert "another checkpoint" in frametell.error("evaluate", "other/long", "output=ev")

    frametell(*SMOKE, "trainer.max_epochs=2", "output=two")
    assert "carries on from the shorter training" in frametell.err
    assert history("two") == history("run")[:2]


def test_run_whose_schedule_depends_on_its_length_is_not_carried_on(frametell):
    words = (*SMOKE, "model.scheduler=cosine", "output=run")
    frametell(*words)
    assert not Path("run/checkpoints/last.ckpt").exists()
    assert "add init=" in frametell.error(*words, "trainer.max_epochs=2")


def test_editing_your_own_code_gives_a_new_training_and_a_comment_does_not(frametell, own_modules):
    own_modules(mine=MINE, parts="SHIFT = 0")
    words = (*SMOKE, "model._target_=mine.Mine")
    first = frametell.json(*words)["output"]
    own_modules(parts="SHIFT = 0  # no change")
    assert frametell.json(*words)["output"] == first
    assert "nothing is trained" in frametell.err
    own_modules(parts="SHIFT = 5")
    assert logits(frametell.json(*words)["output"]) != logits(first)
    assert "the code of parts has changed" in frametell.error(*words, f"output={first}")
    assert logits(frametell.json("evaluate", first)["output"]) == pytest.approx([x + 5 for x in logits(first)])
    assert "code of parts has changed" in frametell.err


def test_sources_are_followed_through_packages_without_importing_them(own_modules):
    Path("pack/deep").mkdir(parents=True)
    Path("pack/__init__.py").write_text("raise SystemExit")
    Path("pack/deep/net.py").write_text("import torch, json\nfrom .. import blocks\nfrom models import dianet")
    Path("pack/blocks.py").write_text("def f():\n    import lazy")
    own_modules(lazy="", unused="")
    code = user_code(resolve({"model._target_": "pack.deep.net.Net"}))
    assert sorted(code) == ["lazy", "pack", "pack.blocks", "pack.deep.net"]


def test_devices_do_not_name_a_run_and_a_weight_files_content_does():
    Path("w.pt").write_text("a")
    base = {"model.weights": "w.pt", "trainer.devices": 2}
    first = command_settings(resolve(base))
    assert command_settings(resolve(base | {"trainer.devices": 4, "trainer.accelerator": "cpu"})) == first
    Path("w.pt").write_text("b")
    assert command_settings(resolve(base)) != first


def test_deleted_checkpoint_is_trained_again_and_a_swapped_or_cut_one_is_refused(frametell):
    words, best, last = (*SMOKE, "output=run"), Path("run/checkpoints/best.ckpt"), Path("run/checkpoints/last.ckpt")
    frametell(*words)
    before = logits("run")
    best.unlink()
    assert "run the command again to train it again" in frametell.error("evaluate", "run")
    frametell(*words)
    assert trained_now(frametell)
    assert logits("run") == before

    checkpoint, whole = torch.load(best), best.read_bytes()
    next(iter(checkpoint["state_dict"].values())).add_(1)
    torch.save(checkpoint, best)
    assert "not this run's checkpoint" in frametell.error("evaluate", "run")
    best.write_bytes(whole)
    last.write_bytes(last.read_bytes()[:1000])
    assert "last.ckpt is damaged" in frametell.error(*words, "trainer.max_epochs=2")


def test_moved_dataset_resumes_and_another_one_in_its_place_does_not(frametell):
    folder_corpus(Path("a"), range(4))
    words = (*SMOKE, "data=folder", "faces.size=64")
    first = frametell.json(*words, "data.root=a")["output"]
    Path("a").rename("b")
    assert frametell.json(*words, "data.root=b")["output"] == first
    assert not trained_now(frametell)
    shutil.rmtree("b")
    folder_corpus(Path("c"), range(4, 8))
    assert frametell.json(*words, "data.root=c")["output"] != first


@pytest.mark.parametrize("name", ["calibration.json", "seen.json", "training.json", "tests"])
def test_users_own_file_in_the_output_folder_is_not_overwritten(name, frametell):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert f"already holds {name}" in frametell.error(*SMOKE, "output=out")
    assert [file.read_text() for file in Path("out").iterdir()] == ["mine"]


def test_every_file_of_a_run_is_one_that_we_guard(trained):
    from experiments.storage.folders import OUR_FILES

    assert {file.name for file in trained.glob("[!.]*")} - {"evaluations"} <= set(OUR_FILES)


def test_received_run_runs_no_code_until_its_module_is_named(trained, frametell, own_modules):
    shutil.copytree(trained, "got")
    config = yaml.safe_load(Path("got/config.yaml").read_text())
    Path("got/note.py").write_text("open('ran', 'w').close()\nfrom models.dianet import DIANet as X")
    for section, change in (("samples", {"extra": {"_target_": "got.note.X"}}), ("model", {"_target_": "got.note.X"})):
        Path("got/config.yaml").write_text(yaml.safe_dump(config | {section: config[section] | change}))
        with pytest.raises(ValueError, match=r"add trust=got\.note"):
            predict("got", "clip.mp4")
        assert "trust=got.note" in frametell.error("train", "init=got")
    Path("got/config.yaml").write_text(yaml.safe_dump(config | {"data": config["data"] | change}))
    assert "trust=got.note" in frametell.error("evaluate", "got")
    assert not Path("ran").exists()

    Path("got/config.yaml").write_text(yaml.safe_dump(config | {"model": config["model"] | change}))
    assert logits(frametell.json("evaluate", "got", "trust=got.note")["output"]) == logits(trained)
    del sys.modules["got"], sys.modules["got.note"]


@pytest.mark.parametrize("text", ["model: [", "just words", "seed: 1"])
def test_mistake_in_a_runs_config_names_the_file(text, trained, frametell):
    shutil.copytree(trained, "run")
    Path("run/config.yaml").write_text(text)
    assert "run/config.yaml" in frametell.error("evaluate", "run")
    assert "run/config.yaml" in frametell.error("report", "run")


def test_disk_that_fills_during_a_checkpoint_is_one_line(frametell, monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    save = torch.save
    with open("/dev/full", "wb", buffering=0) as full:  # noqa: PTH123
        monkeypatch.setattr(torch, "save", lambda checkpoint, _: save(checkpoint, full))
        assert "best.ckpt cannot be written (No space left" in frametell.error(*SMOKE, "output=run")
    assert not list(Path("run/checkpoints").iterdir())


def test_libraries_from_another_environment_are_not_the_users_code_and_long_expressions_are(own_modules, monkeypatch):
    libraries = Path("cluster/site-packages").absolute()
    libraries.mkdir(parents=True)
    (libraries / "library.py").write_text("")
    monkeypatch.syspath_prepend(libraries)
    digests = []
    for term in ("1", "2"):
        own_modules(mine=MINE, parts="import library\nSHIFT = " + " + ".join([term] * 600))
        digests.append(user_code(resolve({"experiment": "mesonet", "model._target_": "mine.Mine"})))
    assert digests[0].keys() == {"mine", "parts"}
    assert digests[0]["parts"] != digests[1]["parts"]
