"""Scoring your own videos and images with a trained run."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from datamodules.cache import Cache, fingerprint
from datamodules.corpora.index import Index, Video
from datamodules.corpora.tree import VIDEO_SUFFIXES, Tree
from datamodules.errors import DataError
from datamodules.faces.prepare import Clip, prepare
from datamodules.progress import say, some
from datamodules.samples.evaluation import MAX_TARGETS
from datamodules.video.files import is_image
from datamodules.workers import Workers, usable_cores
from experiments.config.compose import Settings
from experiments.config.stored import for_scoring
from experiments.config.values import validated
from experiments.evaluation.predictions import frame_rate
from experiments.evaluation.verdict import NOT_PROOF, VerdictRule
from experiments.storage.run_folder import RunFolder
from lightning_app.findings import Findings, Result

if TYPE_CHECKING:
    from experiments.evaluation.predictions import Predictions
    from experiments.evaluation.scoring import Scorer
    from models.scores import Scores

FREE = (
    "evaluation.targets",
    "faces.min_face",
    "faces.windows",
    "faces.frames",
    "faces.select",
    "samples.scoring_batch_size",
    "trainer.accelerator",
    "trainer.precision",
    "prepare",
    "cache",
)
FILES_PER_CORE = 8  # prepared at once, which limits the disk space that their crops take
MIN_USUAL_SECONDS = 4.0  # so that a run that was validated on stills does not score every frame

Location = str | Path


def predict(
    run: Location,
    paths: Location | Iterable[Location],
    *,
    explain: Location | None = None,
    settings: Settings | None = None,
) -> list[Result]:
    """Score videos, folders of them, and images if the model looks at single frames.

    Args:
        run: A run folder. Nothing else is needed: no cache, dataset or network.
        explain: A folder to write a picture and an annotated video of each file to.
        settings: Any of `FREE`, such as `{"evaluation.targets": 128}` for a finer timeline, or `data.cropped`.

    Returns:
        For each file its `path`, `status`, `score` (the probability of fake, or None if it could not be scored),
        `verdict` (`fake`, `real` or `unsure`) and face `tracks`. docs/predict.md lists all the fields.
    """
    with Predictor(run, settings) as predictor:
        return predictor([paths] if isinstance(paths, Location) else paths, explain)


class Predictor:
    """A run, loaded once to score many times. The face crops are deleted as soon as they are scored."""

    def __init__(self, run: Location, settings: Settings | None = None) -> None:
        settings = dict(settings or {})
        self._cropped = validated(bool, settings.pop("data.cropped", False), "data.cropped")
        self.run = RunFolder(Path(run).absolute())
        config = for_scoring(self.run.read_config(), settings, FREE)
        self.calibrations, self.trained_on = self.run.calibrations(), self.run.trained_on()
        self._rule = VerdictRule.of_run(self.run.path, self.calibrations["video"])
        parent = config.cache if settings.get("cache") else None
        self._folder, self._workers = tempfile.TemporaryDirectory(prefix="frametell-", dir=parent), Workers()
        evaluation = replace(config.evaluation, embeddings=False)
        self.config = config.model_copy(update={"cache": self._folder.name, "evaluation": evaluation})
        self._scorer: Scorer | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._workers.stop()
        self._folder.cleanup()

    def __call__(self, paths: Iterable[Location], explain: Location | None = None) -> list[Result]:
        files, results = list(self._files(paths)), []
        cache, step = Cache(self.config.cache), FILES_PER_CORE * usable_cores()
        for start in range(0, len(files), step):
            try:
                predictions = self._score(files[start : start + step], cache)
                for number, row in enumerate(predictions.predictions(self.calibrations)):
                    samples = predictions.frames.where(predictions.frames.video == number)
                    results.append(self._result(predictions.clips[number], row, samples, explain))
            finally:
                cache.clear("all")
        return results

    def _files(self, paths: Iterable[Location]) -> Iterator[str]:
        for path in map(str, paths):
            if Path(path).is_dir():
                yield from (str(Path(path, name)) for name in self._files_under(path))
            elif Path(path).exists():
                yield path
            else:
                raise DataError(f"there is no file or folder {path}.")

    def _files_under(self, folder: str) -> list[str]:
        """List what this model can score in a folder, and say what is skipped."""
        names = Tree(Path(folder), suffixes=("",)).videos  # Every name ends with the empty suffix.
        videos = {name for name in names if name.lower().endswith(VIDEO_SUFFIXES)}
        images = {name for name in names if is_image(name)}
        if others := sorted(set(names) - videos - images):
            say(f"Files in {folder} that are skipped as no video or image ({len(others):,}): {some(others)}.")
        if images and not self._load().datamodule.takes_stills:
            say(f"Images in {folder} that are skipped as this model compares frames ({len(images):,}).")
            images = set()
        if not videos and not images:
            raise DataError(f"there is nothing under {folder} that this model can score.")
        return sorted(videos | images)

    def _score(self, files: Sequence[str], cache: Cache) -> "Predictions":
        videos = [Video(file, "real", (file,)) for file in files]
        index = Index("your files", Path.cwd(), videos, "", cropped=self._cropped)
        # The first call imports torch and loads the model while the workers find the faces.
        with ThreadPoolExecutor(1) as thread:
            loading = thread.submit(self._load)
            clips = prepare(index, self.config.faces, cache, self.config.prepare, workers=self._workers)
            return loading.result().score(clips, [self.config.evaluation])[self.config.evaluation]

    def _load(self) -> "Scorer":
        from experiments.evaluation.scoring import Scorer

        self._scorer = self._scorer or Scorer(self.run, self.config)
        return self._scorer

    def _dense_samples(self, clip: Clip, samples: "Scores") -> dict[int, "Scores"]:
        """Score long tracks again, as densely as in validation, so that no short fake stretch lies between samples."""
        scorer, evaluation = self._load(), self.config.evaluation
        limit = self.config.samples.get("pool") or MAX_TARGETS
        usual_frames = max(self._rule.usual_seconds, MIN_USUAL_SECONDS) * frame_rate(clip)
        dense = {}
        for track in clip.summary.tracks:
            targets = min(limit, round(evaluation.targets * track.length / usual_frames))
            if targets >= 1.5 * evaluation.targets and (samples.track == track.id).any():
                alone = replace(clip, summary=replace(clip.summary, tracks=(track,)))
                denser = replace(evaluation, targets=targets)
                dense[track.id] = scorer.score([alone], [denser])[denser].frames
        return dense

    def _result(self, clip: Clip, row: dict[str, Any], samples: "Scores", explain: Location | None) -> Result:
        dense_samples = self._dense_samples(clip, samples)
        result = Findings(clip, row, samples, dense_samples, self._load().datamodule, self._rule).result()
        result |= {"run": str(self.run.path), "trained_on": self.trained_on, "note": NOT_PROOF}
        if explain and clip.summary.tracks:
            from lightning_app import explanation

            file = Path(row["path"])
            name = f"{file.stem[:50]}-{fingerprint(file.resolve(), self.run.path)[:8]}"
            explanation.write(self._load(), clip, result, Path(explain, name))
        return result
