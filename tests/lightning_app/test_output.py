"""A successful command prints only our progress and notes on standard error."""

import pytest

from tests.helpers import LIBRARY_NOISE, folder_corpus, run_command


@pytest.mark.slow
def test_no_command_prints_a_traceback_or_a_library_warning(tmp_path, monkeypatch):
    """The cache is empty, so the workers load the face detector."""
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.delenv("OMP_NUM_THREADS")
    folder_corpus(tmp_path / "data", range(2))
    settings = ("scale=smoke", "cache=cache", "samples.workers=1")
    for arguments in (
        ("sweep", "ablation=reference_interval", *settings, "--dry-run"),
        ("sweep", "ablation=reference_interval", *settings, "output=sweep"),
        ("train", "experiment=sbi", *settings, "trainer.accelerator=cpu", "trainer.devices=2", "output=ranks"),
        ("train", *settings, "output=run"),
        ("evaluate", "run", "output=evaluation"),
        ("predict", "run", "data", "--explain"),
        ("export", "run", "output=model.onnx"),
        ("compare", "run", "ranks", "output=comparison"),
        ("report", "sweep"),
        ("preview", "experiment=dianet_plus", *settings, "output=batch.png"),
        ("describe", "experiment=gend", "scale=smoke"),
        ("audit", *settings),
        ("doctor", *settings),
    ):
        assert not LIBRARY_NOISE.search(run_command(*arguments).stderr)
