import re
import shutil
import statistics
import subprocess
from pathlib import Path

import pytest

from lightning_app.reports import report
from lightning_app.reports.latex import latex
from lightning_app.reports.paper_tables import summary
from lightning_app.reports.tables import Bold, Heading, Table, markdown
from sweeps.results import load
from sweeps.summary import summarise
from tests.helpers import invented_sweep, read_csv

MARKUP = "<img src=x onerror=alert(1)>&$x_{1}$|"
FFPP = ("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures")
# With the summary, each gives a table by test set. The last three are the widest and the longest that we ship.
SWEEPS = {
    "ablation=branches seeds=2 data=ffpp data.root=f test.celebdf=celebdf test.celebdf.root=c": FFPP,
    "ablation=reference_interval grid.interval=[1,10,20]": tuple(f"method_{n}" for n in range(12)),
    "ablation=flow_precision data=ffpp data.root=f seeds=1 grid.backbone=[vgg16,resnetv2_152x2]": ("a",),
    "ablation=regions scale=smoke": ("a",),
    "ablation=robustness": ("a",),
}


def test_table_by_test_set_has_mean_and_deviation_and_the_highest_in_bold(frametell):
    words = "ablation=branches seeds=3 test.other.cast=1"
    made = report.write(invented_sweep(words, lambda labels, _: 3 * (labels["gcb"] and labels["lab"]), methods="ab"))
    rows = made.tables["test_sets"].plain()
    assert list(rows[0]) == ["model", "demo: frame", "demo: video", "other: frame", "other: video"]
    assert [row["model"] for row in rows] == ["baseline", "+LAB", "+GCB", "+GCB +LAB ★"]
    assert [isinstance(row["other: video"], Bold) for row in rows] == [False, False, False, True]
    own = [
        row
        for row in read_csv(Path("out/results.csv"))
        if (row["gcb"], row["lab"], row["test_set"]) == ("True", "False", "other")
    ]
    for column, entry in (
        ("video_auc", rows[2]["other: video"]),
        ("video_auc_b", made.tables["methods"].plain()[2]["other, b: video"]),
    ):
        aucs = [float(row[column]) for row in own]
        assert entry == f"{statistics.mean(aucs):.3f} ± {statistics.stdev(aucs):.3f}"
    caption = made.tables["test_sets"].caption
    assert all(
        words in caption for words in ("over 3 seeds", "DIANet", "7 real and 9 fake videos", "frametell protocol")
    )


def test_rows_that_were_tested_on_other_videos_are_not_ranked_in_bold(frametell):
    folder = invented_sweep("ablation=split_leakage", lambda labels, _: 5 if "LEAKY" in labels["split"] else 0)
    (leaky,) = folder.glob("runs/*LEAKY*/predictions.csv")
    leaky.write_text(leaky.read_text().replace("real/0.mp4", "real/another.mp4"))
    assert "**" not in markdown(report.write(folder).tables["test_sets"]).partition("\n\n")[0]


def test_table_shows_the_coverage_of_a_class_of_which_nothing_was_scored():
    results = load(invented_sweep("ablation=branches"))
    cells = summarise(results)
    assert "coverage fake" not in summary(results, cells).plain()[0]
    cells[1].means["coverage_fake"] = 0.0
    assert [row["coverage fake"] for row in summary(results, cells).plain()] == ["1.000", "0.000", "1.000", "1.000"]


def test_our_frame_auc_stands_beside_a_published_one():
    results = load(invented_sweep("ablation=branches gcb=true"))
    cells = summarise(results)
    cells[0].paper["frame_auc"] = 0.9637
    assert list(summary(results, cells).plain()[0])[-2:] == ["frame AUC", "paper's frame AUC"]


def test_swept_setting_called_difference_keeps_its_own_column(frametell):
    frametell("report", invented_sweep("ablation=branches gcb=true lab=true grid.model.difference=[false,true]"))
    assert [row["swept_difference"] for row in read_csv(Path("out/tables/summary.csv"))] == ["False", "True"]


def test_markdown_and_latex_keep_text_as_text():
    table = Table("", [{Heading("a_b"): "<i>&$x_{1}$|", Heading("c"): "50% \\input"}], 1, "")
    assert markdown(table).splitlines()[2] == r"| \<i\>\&\$x\_{1}\$\| | 50% \\input |"
    assert r"\textgreater{}\&\$x\_\{1\}\$\textbar{} & 50\% \textbackslash{}input \\" in latex(table)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_kind_of_table_compiles_in_a_plain_article_with_no_overfull_box(frametell):
    tables = []
    for number, (words, methods) in enumerate(SWEEPS.items()):
        folder = invented_sweep(words, groups=12, methods=methods, output=number)
        tables += [latex(table) for table in report.write(folder).tables.values()]
    names = ["W" * 150, "*[λ=é 顔😀^^M\n\\end{table}", MARKUP * 3, "/a/long/path" * 20]
    rows = [
        {Heading("model"): name} | {Heading("video", group): Bold("0.999 ± 0.001") for group in names} for name in names
    ]
    tables.append(latex(Table("", rows, 1, " ".join(names * 9), names * 2, names)))
    for options in ("", "12pt"):
        start = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
        Path("paper.tex").write_text(
            "\n".join([start, *(table + "\\clearpage" for table in tables), r"\end{document}"])
        )
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], input=b"", capture_output=True
        )
        log = Path("paper.log").read_text(errors="replace")
        assert done.returncode == 0, log[-2000:]
        assert not re.findall("Overfull.*|Float too large.*", log)
