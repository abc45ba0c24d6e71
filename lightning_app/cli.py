"""The `frametell` command. Each command imports what it needs, so that help and mistakes are quick."""

import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(
    help="An experiment suite for deepfake video detection. Settings are key=value.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Words = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="`describe` shows every key.")]
Run = Annotated[Path, typer.Argument(help="A run folder.")]
Faces = Annotated[bool, typer.Option("--faces", help="Show the faces of the worst mistakes in the report.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]


@contextmanager
def _working(words: Sequence[str] | None = None) -> Iterator[dict[str, Any]]:
    """Yield the settings. Meanwhile all output goes to standard error, also that of libraries and child processes."""
    from datamodules.workers import tune_memory
    from experiments.config.compose import parse
    from experiments.config.trust import trust
    from experiments.errors import USER_ERRORS
    from experiments.launch.memory import out_of_memory_as_advice

    tune_memory()
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        settings = parse(words or ())
        if modules := settings.pop("trust", None):
            trust(*map(str, modules) if isinstance(modules, list) else str(modules).split(","))
        with out_of_memory_as_advice():
            yield settings
    except (*USER_ERRORS, OSError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error
    except (KeyboardInterrupt, SystemExit):  # Lightning turns the first into the second.
        print("Stopped. The same command carries on from here.", file=sys.stderr)
        raise typer.Exit(130) from None
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _paths_and_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """A word is a setting if it looks like one, and no file has that name."""
    settings = [word for word in words if re.match(r"[a-z_.]+=", word) and not Path(word).exists()]
    return [word for word in words if word not in settings], settings


def _show(value: Any, as_json: bool, view: Callable[[], None]) -> None:
    if as_json:
        print(json.dumps(value, indent=2))
    else:
        view()


@app.command()
def sweep(
    words: Words = None,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Check and list the cells, and estimate the time and disk that they need."),
    ] = False,
    estimate: Annotated[bool, typer.Option(help="Let --dry-run time a few videos and batches.")] = True,
    as_json: Json = False,
) -> None:
    """Run an ablation and write its table and report. Run again, it resumes.

    Example: frametell sweep ablation=reference_interval data=ffpp data.root=DIR seeds=3

    grid.KEY=[a,b] narrows an axis or adds one. sweep.parallel=N runs N trainings at once, and =auto fills the GPUs.
    """
    with _working(words) as settings:
        from lightning_app import terminal
        from lightning_app.reports import dashboard, report
        from sweeps import plan, runner
        from sweeps.dry_run import preview

        planned = plan.plan(settings)
        if dry_run:
            found = preview(planned, estimate)
        else:
            made = report.write(runner.sweep(planned, words or []))
            dashboard.publish(made)
    if dry_run:
        _show(found, as_json, lambda: terminal.show_preview(found))
        return
    _show_report(made, as_json)
    if made.results.failures:
        print(f"error: {len(made.results.failures)} trials failed. The same command tries them again.", file=sys.stderr)
        raise typer.Exit(1)


def _show_report(made: Any, as_json: bool) -> None:
    from lightning_app import terminal

    results = made.results
    value = {"output": str(results.folder), "results": results.rows, "cells": [cell.row() for cell in made.cells]}
    value |= {"failures": results.failures, "notes": made.notes, "finding": made.finding}
    _show(value | {"differences": results.differences}, as_json, lambda: terminal.show_report(made))


@app.command()
def train(words: Words = None, as_json: Json = False) -> None:
    """Train one model, choose its checkpoint on validation, and test it.

    Example: frametell train experiment=dianet data=ffpp data.root=DIR trainer.devices=4
    """
    with _working(words) as settings:
        from experiments.run import train
        from lightning_app.reports import report

        made = report.write(train(settings).folder)
    _show_trial(made, as_json)


@app.command()
def evaluate(
    run: Annotated[Path, typer.Argument(help="A run, a sweep or a checkpoint file.")],
    words: Words = None,
    as_json: Json = False,
) -> None:
    """Score a trained run, or all the runs of a sweep, on any corpus.

    Example: frametell evaluate RUN data=celebdf data.root=DIR data.split=all
    """
    with _working(words) as settings:
        from experiments.evaluate import evaluate
        from lightning_app.reports import report
        from sweeps.evaluate import evaluate_sweep

        if is_sweep := (run / "sweep.json").is_file():
            made = report.write(evaluate_sweep(run, settings, words or []))
        else:
            made = report.write(evaluate(run, settings).folder)
    if is_sweep:
        _show_report(made, as_json)
    else:
        _show_trial(made, as_json)


def _show_trial(made: Any, as_json: bool) -> None:
    from lightning_app import terminal

    trial = made.results.finished[0].trial
    _show({"output": str(trial.folder), **trial.metrics()}, as_json, lambda: terminal.show_metrics(made))


@app.command()
def predict(
    run: Run,
    paths: Annotated[list[str], typer.Argument(metavar="PATH... [KEY=VALUE]...", help="Videos, images or folders.")],
    explain: Annotated[bool, typer.Option("--explain", help="Write a picture and a video of each to output=.")] = False,
    as_json: Json = False,
) -> None:
    """Score your own videos with a trained run. A score is not proof.

    Example: frametell predict RUN clip.mp4 --explain output=explained
    """
    files, words = _paths_and_settings(paths)
    with _working(words) as settings:
        from experiments.errors import ConfigError
        from lightning_app import predict, terminal, wording

        if not files or ("output" in settings and not explain):
            raise ConfigError("predict needs a file or folder to score, and takes output= only with --explain.")
        output = settings.pop("output", None) or "outputs/explanations"
        results = predict.predict(run, files, explain=Path(output).expanduser() if explain else None, settings=settings)
    _show(results, as_json, lambda: terminal.show(*wording.terminal_lines(results)))


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="The folder of a sweep, a run, an evaluation or a comparison.")],
    faces: Faces = False,
    workspace: Annotated[bool, typer.Option("--workspace", help="Also save a sweep's workspace on W&B.")] = False,
    as_json: Json = False,
) -> None:
    """Write a folder's report, tables and figures again."""
    with _working():
        from lightning_app.reports import dashboard, report

        made = report.write(folder, again=True, faces=faces)
        if workspace:
            print(f"W&B workspace: {dashboard.save_workspace(made, made.results.config.wandb)}")
    _show_report(made, as_json)


@app.command()
def compare(
    words: Annotated[list[str], typer.Argument(metavar="FOLDER... [KEY=VALUE]...", help="Runs, evaluations, sweeps.")],
    faces: Faces = False,
    as_json: Json = False,
) -> None:
    """Write one table and report over any runs, evaluations and sweeps, with paired verdicts.

    Example: frametell compare RUN1 RUN2 names=[Xception,Ours] ensemble=true output=DIR

    reference=NAME chooses the row that the others are compared with. mix_protocols=true allows several protocols.
    """
    folders, words = _paths_and_settings(words)
    with _working(words) as settings:
        from lightning_app.reports import report
        from sweeps import comparison

        made = report.write_results(comparison.create(folders, settings), again=True, faces=faces)
    _show_report(made, as_json)


@app.command()
def export(run: Run, words: Words = None, as_json: Json = False) -> None:
    """Write a run as an ONNX file, with its input layout, normalisation and calibration as metadata.

    Example: frametell export RUN output=model.onnx
    """
    with _working(words) as settings:
        from experiments import errors, extras

        if list(settings) != ["output"] or not settings["output"]:
            raise errors.ConfigError("export takes one setting, output=FILE.")
        extras.require("onnx")
        from lightning_app import export

        file = Path(settings["output"]).expanduser().absolute()
        metadata = export.export(run, file)
    _show({"output": str(file), **metadata}, as_json, lambda: print(f"Wrote {file}"))


@app.command()
def ui(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FOLDER] [KEY=VALUE]...", help="The runs' folder; outputs by default."),
    ] = None,
) -> None:
    """Serve a page on this machine, to score a video and to read reports.

    Example: frametell ui outputs port=7860 max_upload_mb=500
    """
    folders, words = _paths_and_settings(words or [])
    with _working(words) as settings:
        from experiments import errors, extras
        from experiments.config.values import validated

        if len(folders) > 1:
            raise errors.ConfigError("ui takes one folder. Name one that holds them all.")
        extras.require("ui")
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
        from lightning_app import ui

        with suppress(KeyboardInterrupt):
            ui.serve(Path(*folders or ["outputs"]), validated(ui.Options, settings))


@app.command()
def doctor(words: Words = None, as_json: Json = False) -> None:
    """Check the devices, precision, weights, W&B login, cache and disk.

    Example: frametell doctor experiment=flow preprocess=paper trainer.devices=4
    """
    with _working(words) as settings:
        from experiments.config.compose import resolve

        config = resolve(settings)
        from lightning_app import doctor

        findings = doctor.examine(config)
    _show_findings(findings, as_json)


@app.command()
def download(words: Words = None, as_json: Json = False) -> None:
    """Download the weights that a run or a sweep needs, for compute nodes with no network.

    Example: frametell download ablation=backbones scale=paper
    """
    with _working(words) as settings:
        from experiments.config.compose import resolve
        from sweeps.plan import plan

        configs = plan(settings).configs if "ablation" in settings else [resolve(settings)]
        from lightning_app.download import download

        findings = download(configs)
    _show_findings(findings, as_json)


def _show_findings(findings: list[dict[str, str]], as_json: bool) -> None:
    from lightning_app import terminal

    _show(findings, as_json, lambda: terminal.show_findings(findings))
    if any(finding["status"] == "problem" for finding in findings):
        raise typer.Exit(1)


@app.command()
def prepare(words: Words = None, as_json: Json = False) -> None:
    """Find, crop and store the faces of a corpus. Other commands do this when they need to.

    Example: frametell prepare data=ffpp data.root=DIR
    """
    with _working(words) as settings:
        from lightning_app import inspection, terminal

        rows = inspection.prepare_corpus(settings)
    _show(rows, as_json, lambda: terminal.show_prepared(rows))


@app.command()
def audit(words: Words = None, as_json: Json = False) -> None:
    """Count a corpus, and look for missing files, leaks and shortcuts.

    Example: frametell audit data=celebdf data.root=DIR
    """
    with _working(words) as settings:
        from lightning_app import audit

        found = audit.audit_corpus(settings)
    _show(found, as_json, lambda: audit.show_audit(found))


@app.command()
def describe(words: Words = None, as_json: Json = False) -> None:
    """Show a recipe's resolved settings and its layers.

    Example: frametell describe experiment=dianet scale=paper
    """
    with _working(words) as settings:
        from lightning_app import inspection, terminal

        found = inspection.describe(settings)
    _show(found, as_json, lambda: terminal.show_description(found))


@app.command()
def preview(words: Words = None, as_json: Json = False) -> None:
    """Draw a training batch as the model gets it. Only the few videos that it needs are prepared.

    Example: frametell preview experiment=dianet data=ffpp data.root=DIR output=batch.png
    """
    with _working(words) as settings:
        from lightning_app import preview

        found = preview.preview(settings)
    _show(found, as_json, lambda: print(f"Wrote {found['output']}"))


@app.command("list")
def list_names(as_json: Json = False) -> None:
    """List the recipes, ablations and datasets."""
    from experiments.config.choices import names
    from sweeps import ablation

    found = {"experiments": names("experiment"), "ablations": ablation.names(), "datasets": names("data")}
    _show(found, as_json, lambda: print("\n".join(f"{kind}: {', '.join(names)}" for kind, names in found.items())))


@app.command()
def cache(
    words: Words = None,
    clear: Annotated[str | None, typer.Option(metavar="STAGE", help="Delete one stage's outputs, or `all`.")] = None,
    as_json: Json = False,
) -> None:
    """Show the cache's size by stage, or clear it. Runs and sweeps do not lie in the cache.

    Example: frametell cache --clear faces
    """
    with _working(words) as settings:
        from lightning_app import inspection, terminal

        found = inspection.cache_sizes(settings, clear)
    _show(found, as_json, lambda: terminal.show_cache(found))


def main(arguments: Sequence[str] | None = None) -> None:
    # A scheduler's stop and a closed terminal are handled as Ctrl-C is, so that temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    app(arguments, prog_name="frametell")
