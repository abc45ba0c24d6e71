"""Every shipped ablation, and changing a grid from the command line."""

import math
import os
from pathlib import Path

import pytest

from experiments.config.choices import names
from experiments.config.compose import parse
from experiments.data import Corpora
from sweeps import ablation, trial_list
from sweeps.plan import plan
from tests.helpers import read_csv, touch, write_json

GRIDS = [name for name in ablation.names() if not ablation.load(name).search]
# The cells, the trainings that they need, and the test sets, from the papers' tables. An ablation need not be here.
SHAPES = {
    "aspect_ratios": (4, 4, 1),
    "backbones": (5, 5, 1),
    "baselines": (4, 4, 1),
    "benchmark": (8, 8, 1),
    "branches": (4, 4, 1),
    "cross_dataset": (2, 2, 2),
    "cross_quality": (2, 2, 2),
    "families": (4, 4, 1),
    "flow_backbones": (8, 8, 1),
    "flow_cross_dataset": (4, 4, 4),
    "flow_estimators": (3, 3, 1),
    "flow_heads": (8, 8, 1),
    "flow_precision": (14, 14, 1),
    "flow_resolution": (4, 4, 1),
    "flow_variants": (5, 5, 1),
    "frame_baselines": (4, 4, 1),
    "frame_sample_to_full": (1, 1, 2),
    "generalisation": (8, 7, 2),
    "leave_one_method_out": (4, 4, 2),
    "robustness": (46, 1, 1),
    "reference_interval": (30, 1, 1),
    "regions": (15, 15, 1),
    "resolutions": (18, 18, 1),
    "sequence_models": (3, 3, 1),
    "split_leakage": (2, 2, 1),
}
# These build very large networks, or prepare the videos many times. FRAMETELL_ALL_CELLS=1 runs them whole.
NARROWED = {
    "backbones": ("grid.backbone=[resnet18.a1_in1k,legacy_xception.tf_in1k]", 2),
    "benchmark": ("grid.experiment=[gend,dianet_plus]", 2),
    "flow_backbones": ("grid.backbone=[resnet50,inception_v3]", 2),
    "flow_precision": ("backbone=resnetv2_50", 2),
    "robustness": ("grid.level=[2]", 10),
    "flow_estimators": ("grid.estimator=[dis,pwcnet]", 2),
}
SLOW = (
    *("regions", "resolutions", "cross_quality", "generalisation", "leave_one_method_out"),
    *("flow_backbones", "flow_cross_dataset", "flow_heads", "flow_precision", "flow_variants"),
)
ROOTS = {
    "generalisation": "ffpp.root=f celebdf.root=c",
    "benchmark": "ffpp.root=f",
    "cross_dataset": "ffpp.root=f celebdf.root=c",
    "flow_cross_dataset": "data=ffpp data.root=f celebdf.root=c dfdc.root=d",
    "flow_heads": "ffpp.root=f celebdf.root=c dfdc.root=d",
    "frame_sample_to_full": "data=dfdc data.root=d test.full.root=e",
}


def planned(words):
    return plan(parse(words.split()))


def shape(name):
    if name in SHAPES:
        return SHAPES[name]
    own = planned(f"ablation={name} scale=smoke")
    return len(own.cells), len(own.jobs), len(own.config.test) + (own.config.data not in own.config.test.values())


def quick_or_slow(name):
    return pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name


@pytest.mark.parametrize("name", [quick_or_slow(n) for n in GRIDS if n not in ("reference_interval", "branches")])
def test_ablation_completes_with_exactly_its_cells(name, frametell):
    cells, trainings, test_sets = shape(name)
    words = ["sweep", f"ablation={name}", "scale=smoke", "output=out"]
    if name in NARROWED and not os.environ.get("FRAMETELL_ALL_CELLS"):
        words.append(NARROWED[name][0])
        cells, trainings = NARROWED[name][1], min(trainings, NARROWED[name][1])
    frametell(*words)
    rows = read_csv(Path("out/results.csv"))
    keys = [*list(rows[0])[: list(rows[0]).index("seed")], "test_set"]
    assert len(rows) == len({tuple(row[key] for key in keys) for row in rows}) == cells * test_sets
    assert len(list(Path("out").rglob("best.ckpt"))) == trainings
    assert all(row["synthetic"] == "True" for row in rows)
    assert all(row["video_auc"] or "0.0" in (row["coverage_real"], row["coverage_fake"]) for row in rows)
    assert ("seconds_an_epoch" in rows[0]) == ablation.load(name).timed
    assert "paper's" not in Path("out/tables/summary.md").read_text()


@pytest.mark.parametrize("name", sorted(SHAPES))
def test_ablation_resolves_on_the_papers_data_and_its_figures_name_its_cells(name):
    published = ablation.load(name).published
    dataset = published.needs.get("data.name", "ffpp") if published else "ffpp"
    real = planned(f"ablation={name} seeds=1 {ROOTS.get(name, f'data={dataset} data.root=d')}")
    assert (len(real.cells), len(real.jobs)) == (len(planned(f"ablation={name}").cells), SHAPES[name][1])
    assert len(real.cells) == SHAPES[name][0]
    assert {config.scale for config in real.configs} == {"paper"}
    if published:
        for row in trial_list._published(real, published)["rows"]:
            assert any(all(row.get(key, value) == value for key, value in cell.labels.items()) for cell in real.cells)
            test_sets = names("data") if real.ablation.test_on_roots else (dataset, *real.config.test)
            assert row.get("test_set", dataset) in test_sets


@pytest.mark.parametrize("words", ["scale=small", "data.split=groups", "data.compression=c40", "data.methods=FaceSwap"])
def test_papers_figure_is_left_out_on_other_data_or_at_another_scale(words):
    other = planned(f"ablation=baselines data=ffpp data.root=d {words}")
    assert trial_list._published(other, other.ablation.published) is None


def test_benchmark_tests_on_each_dataset_that_has_a_root_and_keeps_frame_and_video_figures_apart():
    table = planned("ablation=benchmark grid.experiment=[spsl] ffpp.root=/f celebdf.root=/c dfdc.root=/d test.own=dfdc")
    assert {name: data["root"] for name, data in table.config.test.items()} == {"celebdf": "/c", "own": "/d"}
    assert (table.config.data["root"], len(table.seeds)) == ("/f", 3)
    assert {config.protocol for config in table.configs} == {"deepfakebench"}
    rows = trial_list._published(table, table.ablation.published)["rows"]
    assert {"experiment": "spsl", "test_set": "celebdf", "frame_auc": 0.765} in rows
    assert {"experiment": "effort", "test_set": "celebdf", "auc": 0.956} in rows


def test_sizes_get_the_papers_batches_and_aspect_ratios_equal_pixel_counts():
    sizes = planned("ablation=resolutions data=dfdc data.root=d")
    batches = {
        tuple(cell.labels.values()): one.samples["batch_size"]
        for cell, one in zip(sizes.cells, sizes.configs, strict=True)
    }
    assert [batches[key] for key in (("model_a", "540x960"), ("model_c", "1080x1920"), ("model_c", "270x480"))] == [
        8,
        4,
        32,
    ]
    for scale in ("smoke", "small", "paper"):
        shapes = [config.faces.whole for config in planned(f"ablation=aspect_ratios scale={scale}").configs]
        for wide, square in zip(shapes[::2], shapes[1::2], strict=True):
            assert (math.prod(wide), 16 * wide[0], square[0]) == (math.prod(square), 9 * wide[1], square[1])


def test_each_dataset_of_the_matrix_gets_its_own_root_for_training_and_for_testing():
    matrix = planned(
        "ablation=flow_cross_dataset data=ffpp data.root=/f data.split=groups celebdf.root=/c dfdc.root=/d"
    )
    expected = [("/f", "groups"), ("/f", "groups"), ("/d", "official"), ("/c", "official")]
    assert [(config.data["root"], config.data["split"]) for config in matrix.configs] == expected
    assert [config.data for config in matrix.configs] == list(matrix.config.test.values())


@pytest.mark.parametrize(
    ("words", "labels"),
    [
        ("ablation=reference_interval grid.interval=[5,10]", [(5,), (10,)]),
        ('ablation=reference_interval grid.evaluation.interval={"from":2,"to":3}', [(2,), (3,)]),
        ("ablation=branches model.gcb=true", [(True, False), (True, True)]),
        ("ablation=branches gcb=true lab=true grid.model.lr=1e-3,0.01", [(True, True, 0.001), (True, True, 0.01)]),
        ("ablation=regions grid.regions=[nose+mouth,[nose]]", [("nose+mouth",), ("nose",)]),
        ("ablation=resolutions experiment=model_a grid.size=[48x48]", [("model_a", "48x48")]),
    ],
)
def test_command_line_narrows_a_grid_or_adds_an_axis(words, labels):
    assert [tuple(cell.labels.values()) for cell in plan(parse(words.split(" "))).cells] == labels


def test_scoring_cell_whose_rule_changes_the_model_gets_its_own_training():
    rule = "adjust: [{where: {interval: [3]}, set: {model.lr: 0.5}}]"
    Path("own.yaml").write_text(f"experiment: dianet\ngrid: {{evaluation.interval: [1, 2, 3]}}\n{rule}")
    jobs = planned("ablation=own.yaml").jobs
    assert [(job.config.model["lr"], len(job.trials)) for job in jobs] == [(0.001, 2), (0.5, 1)]


def test_split_by_frame_shares_videos_but_no_frame_is_marked_and_is_refused_elsewhere(frametell):
    leaky = planned("ablation=split_leakage scale=smoke").configs[1]
    clips = Corpora().collection(leaky).clips
    assert [len(of_split) for of_split in clips.values()] == [16] * 3
    frames = [[first for first, _ in of_split[0].summary.tracks[0].runs] for of_split in clips.values()]
    assert sorted(frames[0] + frames[1] + frames[2]) == list(range(64))
    assert sorted(map(len, frames)) == [9, 10, 45]
    assert "LEAKY" in " ".join(clips["test"][0].index.notes)
    assert "only ablation=split_leakage" in frametell.error("train", "experiment=model_b", "data.split=frames")
    assert "only ablation=split_leakage" in frametell.error("sweep", "ablation=resolutions", "data.split=frames")


def test_sample_to_full_trains_on_fakes_with_an_original_and_tests_on_nothing_of_the_sample():
    def fake(original):
        return {"label": "FAKE", "original": f"{original}.mp4"}

    sample = {f"r{n}.mp4": {"label": "REAL"} for n in range(4)} | {f"f{n}.mp4": fake(f"r{n}") for n in range(5)}
    rest = {"r4.mp4": {"label": "REAL"}, "g0.mp4": fake("r0"), "new.mp4": {"label": "REAL"}, "n.mp4": fake("new")}
    for folder, entries in (("d/train_sample_videos", sample), ("e/dfdc_train_part_0", sample | rest)):
        write_json(touch(Path(folder), *entries) / "metadata.json", entries)
    config, corpora = planned(f"ablation=frame_sample_to_full {ROOTS['frame_sample_to_full']}").config, Corpora()
    assert list(corpora.index(config, config.data).left_out) == ["train_sample_videos/f4.mp4"]
    assert [Path(video.path).name for video in corpora.index(config, config.test["full"]).videos] == [
        "n.mp4",
        "new.mp4",
    ]
