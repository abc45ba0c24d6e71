"""`frametell ui`: a page on this machine for scoring a video and reading reports."""

import base64
import os
import shutil
import signal
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import gradio as gr
import jinja2
from pydantic import Field
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from datamodules.progress import say
from datamodules.video.files import is_image, signature
from experiments.config.schema import Section
from experiments.errors import USER_ERRORS, ConfigError
from experiments.evaluation.tables import VALIDATION_FILE
from experiments.storage.run_folder import RunFolder
from lightning_app.annotation import track_colour
from lightning_app.findings import Result
from lightning_app.predict import Predictor
from lightning_app.reports.report import PAGE
from lightning_app.wording import coverage_text, suspect_text, track_name

HOST = "127.0.0.1"
KEPT_SECONDS = 3600
REFRESH_SECONDS = 3
# Gradio's page would fetch fonts and a script from other hosts.
POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"

type RunState = tuple[str | None, tuple[str, ...]]  # a run's name, and the signatures of its files


class Options(Section):
    port: int = Field(7860, ge=1, le=65535)
    max_upload_mb: int = Field(500, ge=1)


class _OwnContentOnly:
    """Middleware that tells the browser to load nothing from other hosts."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def with_policy(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"content-security-policy", POLICY)]
            await send(message)

        await self._app(scope, receive, with_policy)


def _data_url(jpeg: str) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(Path(jpeg).read_bytes()).decode()}"


class Library:
    """The runs and reports under one folder, by name. A link that leads out of the folder is not followed."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self._root, self._explained = root.resolve(), scratch / "explained"
        self._lock, self._loaded = threading.Lock(), ExitStack()
        self._predictor: tuple[RunState, Predictor] | None = None
        environment = jinja2.Environment(loader=jinja2.PackageLoader("lightning_app"), autoescape=True)
        helpers = (coverage_text, suspect_text, track_name, track_colour, is_image)
        environment.globals |= {helper.__name__: helper for helper in helpers} | {"data_url": _data_url}
        self._views: Any = environment.get_template("ui.html").module

    def close(self) -> None:
        """Wait for any scoring to end, so that nothing is written after the uploads are deleted."""
        with self._lock:
            self._loaded.close()

    def holding(self, name: str) -> dict[str, Path]:
        """Find the folders that hold a file of this name, the shallowest first."""
        # Unlike rglob, os.walk passes over a folder that is deleted while it is being listed.
        files = [Path(folder, name) for folder, _, names in os.walk(self._root) if name in names]
        files.sort(key=lambda file: (len(file.parts), file))
        folders = [file.parent for file in files if file.resolve().is_relative_to(self._root)]
        return {str(folder.relative_to(self._root.parent)): folder for folder in folders}

    def runs(self) -> dict[str, Path]:
        return self.holding("calibration.json")

    def state(self, name: str | None) -> RunState:
        """Describe a run so that any change to it shows, such as a new training under the same name."""
        signatures = []
        if folder := self.runs().get(name or ""):
            run = RunFolder(folder)
            for file in (run.best, run.calibration_file, folder / "config.yaml", folder / VALIDATION_FILE):
                with suppress(OSError):
                    signatures.append(signature(file))
        return name, tuple(signatures)

    def score(self, run: str | None, file: str | None) -> Iterator[tuple[str, str | None, str | None]]:
        """Clear the last verdict. Then give the new one as HTML, with the paths of its picture and its video."""
        if not run:
            yield self._views.no_runs(self._root), None, None
        elif run not in self.runs():
            yield self._views.message(f"{run} has been deleted, or is not finished.", "Choose another run"), None, None
        elif not file:
            yield "", None, None
        else:
            name = Path(file).name
            yield self._views.message(f"Scoring {name} with the run {run}\N{HORIZONTAL ELLIPSIS}"), None, None
            try:
                result = self._predict(run, file)
                files = result.get("explanation", {})
                yield self._views.verdict(result, name, run), files.get("picture"), files.get("video")
            except Exception as error:  # Gradio would show only the word "Error".
                if not isinstance(error, USER_ERRORS):
                    traceback.print_exc()
                message = f"The run {run} could not score {name}: {error}"
                yield self._views.message(message, "No verdict"), None, None

    def _predict(self, run: str, file: str) -> Result:
        with self._lock:
            shutil.rmtree(self._explained, ignore_errors=True)  # Gradio has its own copies of the last files.
            state = self.state(run)
            if self._predictor is None or self._predictor[0] != state:
                self._predictor = None
                self._loaded.close()
                self._predictor = state, self._loaded.enter_context(Predictor(self.runs()[run]))
            return self._predictor[1]([file], self._explained)[0]

    def report(self, name: str | None) -> str:
        folder = self.holding(PAGE).get(name or "")
        if folder is None:
            return self._views.message(f"There is no report {f'in {name}' if name else f'under {self._root}'}.")
        return self._views.report((folder / PAGE).read_text(encoding="utf-8"))


def _page(library: Library, options: Options) -> gr.Blocks:
    def refresh(listed: list[list[str]] | None, *chosen: str | None) -> list[Any]:
        """List the runs and the reports. What is chosen stays chosen, so that a verdict never changes its run."""
        names = [list(library.runs()), list(library.holding(PAGE))]
        if names == listed:
            return [gr.skip()] * 3
        values = [value or next(iter(some), None) for some, value in zip(names, chosen, strict=True)]
        return [names, *(gr.Dropdown(choices=some, value=value) for some, value in zip(names, values, strict=True))]

    def show(state: RunState | None, file: str | None) -> Iterator[tuple[str, str | None, str | None]]:
        yield from library.score(state[0] if state else None, file)

    quiet: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
    with gr.Blocks(title="Frametell", analytics_enabled=False, delete_cache=(KEPT_SECONDS, KEPT_SECONDS)) as page:
        gr.Markdown("# Frametell")
        with gr.Tab("Score a video"):
            with gr.Row():
                with gr.Column(scale=1):
                    # With custom values allowed, the name of a deleted run reaches `Library`, which explains it.
                    run = gr.Dropdown(label="Run", allow_custom_value=True)
                    upload = gr.File(label=f"A video, up to {options.max_upload_mb:,} MB", height=150)
                    verdict = gr.HTML(elem_id="verdict")
                with gr.Column(scale=1):
                    video = gr.Video(label="Tracks and heat map", interactive=False, height=560, buttons=["download"])
            picture = gr.Image(show_label=False, interactive=False, buttons=["download"])
        with gr.Tab("Reports"):
            folder, report = gr.Dropdown(label="Sweep or run", allow_custom_value=True), gr.HTML()
        listed, run_state, file, timer = gr.State(), gr.State(), gr.State(), gr.Timer(REFRESH_SECONDS)
        gr.on([page.load, timer.tick], refresh, [listed, run, folder], [listed, run, folder], **quiet)
        gr.on([page.load, timer.tick, run.change], library.state, run, run_state, trigger_mode="always_last", **quiet)
        # A full box takes no drop, so the file moves out of it at once.
        upload.upload(lambda path: (path, None), upload, [file, upload], **quiet)
        changes, outputs = [run_state.change, file.change], [verdict, picture, video]
        gr.on(changes, show, [run_state, file], outputs, trigger_mode="always_last", **quiet)
        gr.on([page.load, folder.change], library.report, folder, report, trigger_mode="always_last", **quiet)
    return page


def serve(root: Path, options: Options) -> None:
    """Serve until stopped. Uploads are kept in a private folder, which is then deleted."""
    if root.is_file():
        raise ConfigError(f"{root} is a file. Name the folder that holds your runs.")
    stopped = threading.Event()
    # Closing the terminal sends SIGHUP, which by default ends the process with no cleaning up. nohup ignores it.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: stopped.set())
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="frametell-")))
        os.environ["GRADIO_TEMP_DIR"] = str(scratch / "gradio")
        os.environ.pop("GRADIO_ALLOWED_PATHS", None)
        library = stack.enter_context(closing(Library(root, scratch)))
        page = _page(library, options)
        # Checking the Host header keeps out a web site that points its own name at this machine.
        middleware = [Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"]), Middleware(_OwnContentOnly)]
        try:
            page.launch(
                server_name=HOST,
                server_port=options.port,
                share=False,
                max_file_size=options.max_upload_mb * 10**6,
                prevent_thread_lock=True,
                quiet=True,
                ssr_mode=False,
                mcp_server=False,
                enable_monitoring=False,
                run_history=False,
                footer_links=[],
                app_kwargs={"middleware": middleware},
            )
        except OSError as error:
            raise ConfigError(f"port {options.port} cannot be used. Set port= to another.") from error
        stack.callback(page.close, verbose=False)
        say(f"The page is at http://{HOST}:{options.port}. Ctrl-C stops it.")
        if not library.runs():
            say(f"There is no finished run under {root} yet. `frametell train` makes one, which the page then lists.")
        stopped.wait()
