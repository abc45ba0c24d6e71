"""The results of `predict` in words, for the terminal, the picture and the web page."""

from collections.abc import Iterator

from datamodules.video.files import is_image
from experiments.evaluation.verdict import FLAT
from lightning_app.findings import LARGEST_ONLY, Result

BLOCKS = "▁▂▃▄▅▆▇█"
JOINED_GAP_SECONDS = 0.15
ABOUT_THE_RUN = (FLAT, LARGEST_ONLY)


def coverage_text(result: Result) -> str:
    if result["score"] is None or is_image(result["path"]):
        return ""
    subject = "The whole picture was scored" if result["whole_frames"] else "A scored face is in view"
    text = "{subject} for {scored_seconds:.1f} of {seconds:.1f} s, and the model took {samples:,} samples of that time."
    return text.format(subject=subject, **result["coverage"])


def suspect_text(result: Result) -> str:
    """List the suspect stretches by time, joining those that overlap or nearly touch."""
    spans: list[list[float]] = []
    for stretch in () if is_image(result["path"]) else result["suspect"]:
        if spans and stretch["start"] - spans[-1][1] < JOINED_GAP_SECONDS:
            spans[-1][1] = max(spans[-1][1], stretch["end"])
        else:
            spans.append([stretch["start"], stretch["end"]])
    return f"Suspect: {', '.join(f'{start:.1f} to {end:.1f} s' for start, end in spans)}." if spans else ""


def track_name(result: Result, track: Result) -> str:
    return "Whole picture" if result["whole_frames"] else f"Track {track['track']}"


def terminal_lines(results: list[Result]) -> Iterator[str]:
    """Describe each file, and then say once what holds for the run."""
    for result in results:
        if result["score"] is None:
            yield f"{result['path']}: cannot tell"
        else:
            yield "{path}: {verdict}, score {score:.3f} (threshold {threshold:.3f})".format(**result)
        sentences = (result["verdict_reason"], suspect_text(result), coverage_text(result))
        yield from (f"  {sentence}" for sentence in sentences if sentence)
        yield from (f"  {_track_line(result, track)}" for track in (*result["tracks"], *result["not_scored"]))
        yield from (f"  Warning: {warning}" for warning in result["warnings"] if warning not in ABOUT_THE_RUN)
        yield from (f"  {file}" for kind in ("picture", "video") if (file := result.get("explanation", {}).get(kind)))
    yield from (" ", results[0]["trained_on"], results[0]["note"])
    yield from (f"Warning: {warning}" for warning in results[0]["warnings"] if warning in ABOUT_THE_RUN)


def _track_line(result: Result, track: Result) -> str:
    name, timed = track_name(result, track), not is_image(result["path"])
    if "score" not in track:
        time = " from {start:.1f} to {end:.1f} s".format(**track) if timed else ""
        return f"{name}: not scored{time}, as {track['reason']}"
    bars = "".join(BLOCKS[int(point["score"] * (len(BLOCKS) - 0.01))] for point in track["timeline"])
    timeline = f"  {track['start']:.1f} s {bars} {track['end']:.1f} s" if timed else ""
    return f"{name}: {track['score']:.3f}{timeline}"
