import gc
import json
import os
import shutil
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests reach no network, no account and none of the user's folders.
for name in [name for name in os.environ if name.startswith("WANDB_")]:
    del os.environ[name]
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
os.environ.update(GRADIO_ANALYTICS_ENABLED="False", RAY_USAGE_STATS_ENABLED="0", ORT_DISABLE_TELEMETRY="1")

gc.set_threshold(100_000, 50, 100)  # as the command does, since torch makes millions of long-lived objects

settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """One cache for all tests, which the processes of a parallel run fill together."""
    base = tmp_path_factory.getbasetemp()
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "home"
    home.mkdir(exist_ok=True)
    folders = ("XDG_CACHE_HOME", "DEEPFACE_HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")
    os.environ.update(dict.fromkeys(folders, str(home)), NETRC=str(home / "netrc"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def samples():
    if not os.environ.get("FRAMETELL_SAMPLES"):
        pytest.skip("FRAMETELL_SAMPLES names no folder of real label files and clips")
    return Path(os.environ["FRAMETELL_SAMPLES"])


class Command:
    """Runs `frametell` in this process."""

    def __init__(self, capfd):
        self._capfd = capfd

    def __call__(self, *words, code=0):
        from lightning_app.cli import app

        self._capfd.readouterr()
        with pytest.raises(SystemExit) as stop, warnings.catch_warnings(record=True) as shown_warnings:
            for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):  # Python hides these.
                warnings.simplefilter("ignore", category)
            app([str(word) for word in words])
        self.out, self.err = self._capfd.readouterr()
        assert stop.value.code == code, self.err
        if code == 0:
            assert not [f"{warning.filename}: {warning.message}" for warning in shown_warnings]
        return self.out

    def json(self, *words, code=0):
        return json.loads(self(*words, "--json", code=code))

    def error(self, *words):
        assert self(*words, code=2) == ""
        assert self.err.splitlines()[-1].startswith("error: ")
        return self.err.splitlines()[-1]


@pytest.fixture
def frametell(capfd, request, monkeypatch):
    """Unless a test is marked `whole`, no worker process is started and no plot drawn, which halves the tests' time."""
    if not request.node.get_closest_marker("whole"):
        monkeypatch.setattr(
            "datamodules.workers.Workers.map", lambda _, work, items, *__: ((x, work(x)) for x in items)
        )
        monkeypatch.setattr(
            "experiments.launch.executor.Executor.run", lambda _, devices, work, *arguments: work(*arguments)
        )
        monkeypatch.setattr("lightning_app.reports.report._pictures", lambda *_: {})
        # Faces are now found in this process, so the model must not be traced by torch.fx in a thread meanwhile.
        monkeypatch.setattr("lightning_app.predict.Predictor.__enter__", lambda self: self._load() and self)
    return Command(capfd)


@pytest.fixture
def extract(tmp_path):
    """Put a video through the face pipeline, and return its store."""
    from datamodules.faces.extract import Extractor
    from datamodules.faces.settings import FaceSettings
    from datamodules.faces.store import StoredFaces

    def run(video, **settings):
        file = tmp_path / "store" / f"{len(list(tmp_path.glob('store/*')))}.arrow"
        Extractor(FaceSettings(**{"size": 64} | settings)).extract(video, file)
        return StoredFaces(file)

    return run


@pytest.fixture(scope="session")
def trained(tmp_path_factory, private_folders):
    """A finished run on the smoke demo."""
    from experiments.run import train

    return train({"scale": "smoke", "output": tmp_path_factory.mktemp("trained") / "run"}).folder


@pytest.fixture
def page():
    """A page of the system's Chromium, which can resolve no name and so reaches nothing but our own servers."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        rules = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=chromium, args=rules)
        yield browser.new_page(viewport={"width": 1280, "height": 1000})
        browser.close()
