"""What a report says in words: the finding, the best cell, and what was done."""

import itertools
import re
from collections.abc import Sequence

from experiments.evaluation.uncertainty import groups_needed
from experiments.storage.run_folder import videos_text
from lightning_app.reports.tables import bounds_text, text
from sweeps.names import listed, readable
from sweeps.results import Results, Row
from sweeps.summary import NO_VERDICT, CellSummary, comparisons, lead, ranked

MOST_TEST_SETS = 4
# A note that matches decides what the numbers are worth, so it is printed with every table.
WARNING = re.compile(
    "The scale is|random|synthetic|LEAKY|self-blends|Not loaded|trained elsewhere|before any validation|not finished"
    "|trials failed|mixes the protocols"
)


def finding(results: Results, cells: list[CellSummary]) -> str:
    """Say what was found, in a sentence for each test set."""
    if not cells:
        return "No trial has finished yet."
    if results.is_search:
        return _search_finding(results, ranked([cell for cell in cells if cell.test_set == cells[0].test_set]))
    sets = [[cell for cell in cells if cell.test_set == name] for name in results.test_sets]
    sentences = [f"On {test_set_name(own[0])}, {_finding(own, comparisons(results))}." for own in sets[:MOST_TEST_SETS]]
    if len(sets) > MOST_TEST_SETS:
        sentences.append(f"The table has all {len(sets)} test sets.")
    return " ".join(sentences)


def _finding(cells: list[CellSummary], comparisons: int) -> str:
    scored = sorted((cell for cell in cells if _auc(cell) is not None), key=lambda cell: _auc(cell) or 0)
    if not scored:
        return "there is no AUC, because it needs both real and fake videos with a score"
    if len(scored) == 1:
        bounds = f" (95% CI {bounds_text(scored[0].bounds)})" if scored[0].bounds else ""
        return f"{scored[0].name} has a video AUC of {text(_auc(scored[0]))}{bounds}"
    low, high = scored[0], scored[-1]
    span = f"video AUC ranges from {_with_auc(low)} to {_with_auc(high)}"
    if text(_auc(low)) == text(_auc(high)):
        span = f"every row has a video AUC of {text(_auc(low))}"
    reference = next((cell for cell in scored if cell.verdict == "reference"), None)
    judged = [cell for cell in cells if has_bounds(cell, comparisons)]
    if reference is None or not judged:
        if any(cell.verdict == NO_VERDICT for cell in cells):
            return f"{span}, but one seed cannot show that a difference is real"
        return f"{span}, and these test videos can give no verdict" if reference else span
    parts = []
    for verdict in ("better", "worse"):
        if own := [cell for cell in judged if cell.verdict == verdict]:
            names = listed(f"{cell.name} ({text(_auc(cell))})" for cell in own) if len(own) <= 3 else _names(own, cells)
            parts.append(f"{names} {'is' if len(own) == 1 else 'are'} {verdict}")
    if not parts:
        return f"no row is shown to differ from {reference.name}: {span}"
    return f"{' and '.join(parts)} than {reference.name}, which has a video AUC of {text(_auc(reference))}"


def _search_finding(results: Results, cells: list[CellSummary]) -> str:
    winner, *others = cells
    values = ", ".join(f"{readable(name)} {readable(winner.labels[name])}" for name in results.columns[1:])
    if len({cell.validation for cell in cells}) > 1:
        return "The trials were validated on different videos, so none can be named the winner."
    found = f"{winner.name.capitalize()} ({values}) has the highest validation video AUC, {_validation(winner)}."
    if not others:
        return found
    second = others[0]
    if second.means["val_video_auc"] == winner.means["val_video_auc"]:
        return f"{found} It has no lead: {second.name} ties with it."
    found += f" Its lead over {second.name} ({_validation(second)})"
    difference = lead(results, winner, second)
    if difference is None or difference.units < groups_needed(1):
        return f"{found} cannot be checked on so few test videos."
    on_test = f"on the test videos the difference is {difference.value:+.3f}"
    on_test += f" (95% CI {bounds_text((difference.low, difference.high), '+')})"
    if difference.verdict == "better":
        return f"{found} is real for these two models: {on_test}. To rule out a lucky seed, sweep both with seeds=3."
    return f"{found} {'is reversed' if difference.verdict == 'worse' else 'may be chance'}: {on_test}."


def best(cells: list[CellSummary]) -> str:
    """Name the best cell on validation, unless the cells were validated on different videos."""
    known = {cell.title: cell for cell in cells if cell.means["val_video_auc"] is not None}
    winners = [cell for cell in known.values() if cell.best]
    if len(known) < 2:
        return ""
    if (sets := len({cell.validation for cell in known.values()})) > 1:
        marks = " A star marks the best among rows that share their validation videos." if winners else ""
        return f"The rows were validated on {sets} different sets of videos, so none is the best of all.{marks}"
    if not winners:
        return f"All {len(known):,} rows tie on validation video AUC, at {_validation(next(iter(known.values())))}."
    names = _names(winners, list(known.values()))
    start = "Best" if len(winners) == 1 else "Tied for best"
    return f"{start} on validation video AUC: {names}, with {_validation(winners[0])}."


def _names(chosen: list[CellSummary], cells: list[CellSummary]) -> str:
    """List some of the cells. Along one numeric setting, neighbours become a range: `interval 1 to 16 and 18`."""
    values = [value for cell in cells for value in cell.labels.values()]
    if len(values) != len(cells) or not all(type(value) in (int, float) for value in values):
        return listed((cell.name for cell in chosen), 4)
    (column,) = cells[0].labels
    wanted, ranges = {cell.labels[column] for cell in chosen}, []
    for is_wanted, group in itertools.groupby(sorted(values), wanted.__contains__):
        run = list(map(readable, group))
        if is_wanted:
            ranges += run if len(run) < 3 else [f"{run[0]} to {run[-1]}"]
    return f"{readable(column)} {listed(ranges, 8)}"


def too_few_groups(results: Results, cells: list[CellSummary]) -> list[str]:
    """Give one note for all test sets that are too small for a confidence interval or for a verdict."""
    needed = groups_needed(comparisons(results))
    short = [
        cell
        for cell in cells
        if _auc(cell) is not None and (not cell.bounds or (cell.difference is not None and cell.groups < needed))
    ]
    if not short:
        return []
    fewest = {cell.test_set: cell.groups for cell in sorted(short, key=lambda cell: -cell.groups)}
    counts = listed(f"{readable(name)} has {count}" for name, count in fewest.items())
    verdict = f", and a verdict in this table {needed}" if any(cell.difference is not None for cell in short) else ""
    return [
        f"Too few groups of real and fake test videos: {counts}. A confidence interval needs 2{verdict}. "
        "Test on more videos, for example all of another corpus: frametell evaluate FOLDER data=NAME data.split=all."
    ]


def has_bounds(cell: CellSummary, comparisons: int) -> bool:
    """Say whether the cell's difference has bounds that tell something."""
    return cell.difference_bounds[0] is not None and cell.groups >= groups_needed(comparisons)


def trained_on(results: Results, most: int = 2) -> str:
    """Say what the models were trained on. If that differs, name the cells of up to `most` training sets."""
    corpora: dict[str, list[str]] = {}
    for cell, (one, *_) in results.trials.items():
        parts = " and ".join(map(_corpus, one.training.get("trained_on", ())))
        corpora.setdefault(parts or "data that Frametell has no record of", []).append(results.names[cell])
    if len(corpora) == 1:
        return f"Trained on {next(iter(corpora))}."
    sentences = [f"{listed(names, 3)}: trained on {corpus}." for corpus, names in corpora.items()]
    return " ".join(sentences) if len(sentences) <= most else f"The rows were trained on {len(corpora)} different sets."


def _corpus(corpus: Row) -> str:
    return f"{videos_text(corpus, listed)} of {corpus['corpus']}"


def what_was_done(results: Results, cells: Sequence[CellSummary], most_training_sets: int = 2) -> str:
    """Say what every table's caption says: the model, its training data, the test sets and the protocol."""
    recipes = dict.fromkeys(trials[0].training_config.experiment for trials in results.trials.values())
    sets = listed(dict.fromkeys(map(test_set_name, cells)), 8)
    protocols = list(dict.fromkeys(cell.protocol for cell in cells))
    model = f"Model: {readable(next(iter(recipes)))}. " if len(recipes) == 1 else ""
    tested = f"Tested on {sets} under the {listed(protocols)} protocol{'s' if len(protocols) > 1 else ''}."
    unvalidated = any(one.training.get("best_epoch", 0) is None for one in results.finished)
    chosen = "" if unvalidated else " Checkpoints were chosen on validation."
    return f"{model}{trained_on(results, most_training_sets)} {tested}{chosen}"


def seeds(cells: Sequence[CellSummary]) -> str:
    fewest, most = min(cell.seeds for cell in cells), max(cell.seeds for cell in cells)
    if most == 1:
        return "one seed"
    return f"{most} seeds" if fewest == most else f"{fewest} to {most} seeds"


def how_to_read(results: Results, cells: list[CellSummary]) -> str:
    """Explain the confidence intervals, the differences and the verdicts."""
    sources = "groups of videos and seeds" if any(cell.seeds > 1 for cell in cells) else "groups of videos"
    lines = [f"Results are from {seeds(cells)}. CI is the 95% confidence interval over {sources}."]
    if any(cell.difference is not None for cell in cells):
        lines.append(
            "A difference is from the reference row, on the videos that both scored. Its CI holds for all rows at once."
        )
        if any(cell.verdict == NO_VERDICT for cell in cells):
            lines.append("Separately trained rows need two seeds or more for a verdict: set seeds=3.")
        elif all(cell.seeds == 1 for cell in cells):
            lines.append("With one seed, the verdicts hold for this one trained model.")
    if published := results.about["published"]:
        lines.append(f"The paper's results are from {published['source']}.")
    return " ".join(lines)


def test_set_name(cell: CellSummary) -> str:
    return readable(cell.test_set) + (" (synthetic)" if cell.synthetic else "")


def _auc(cell: CellSummary) -> float | None:
    return cell.means["video_auc"]


def _with_auc(cell: CellSummary) -> str:
    return f"{text(_auc(cell))} ({cell.name})"


def _validation(cell: CellSummary) -> str:
    return text(cell.means["val_video_auc"])
