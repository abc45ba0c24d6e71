import http.client
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from datamodules.corpora.drawing import draw_clip, write_clip
from experiments.run import train
from lightning_app.reports import report
from tests.helpers import FRAMETELL, read_csv, scene, write_video

pytest.importorskip("gradio")

FRAMES = 32


@pytest.fixture(scope="module")
def small_run(tmp_path_factory, private_folders):
    """DIANet at scale=small, briefly trained, with just enough validation videos for a verdict."""
    root, rows = tmp_path_factory.mktemp("small"), ["path,label,group,split"]
    for person, split in enumerate(["train"] * 6 + ["val"] * 19 + ["test"]):
        for label, method in (("real", ""), ("fake", "shuffled")):
            write_clip(root / f"{person}{label}.mp4", draw_clip(person, FRAMES, method))
            rows.append(f"{person}{label}.mp4,{label},{person},{split}")
    (root / "list.csv").write_text("\n".join(rows))
    data = {"data": "manifest", "data.root": str(root), "data.file": "list.csv", "faces.size": 64}
    brief = {"model.pretrained": False, "samples.size": 32, "samples.interval": [1, 2], "samples.augment": False}
    brief |= {"samples.samples_per_video": 256, "trainer.max_epochs": 1}
    return train({"scale": "small", "output": tmp_path_factory.mktemp("run") / "run"} | data | brief).folder


@contextmanager
def serving(folder):
    """Serve the page, and stop it as a closed terminal does. No upload may be left."""
    Path("temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(Path("temporary").absolute())}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(
        [FRAMETELL, "ui", folder, f"port={port}", "max_upload_mb=1"],
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # nohup would pass it on ignored.
    ) as process:
        try:
            assert any("The page is at" in line for line in process.stderr)
            listening = [one.laddr for one in psutil.Process(process.pid).net_connections() if one.status == "LISTEN"]
            assert listening == [("127.0.0.1", port)]
            yield port
            assert list(Path("temporary").rglob("*.mp4"))
        finally:
            process.send_signal(signal.SIGHUP)
            process.communicate(timeout=60)
    assert not list(Path("temporary").rglob("*.mp4"))


def status(port, path, host="127.0.0.1"):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", path, headers={"Host": host})
    return connection.getresponse().status


def test_verdicts_on_videos_of_many_shots_and_evaluate_agrees(small_run, frametell):
    # One person throughout, so no cut gives the last two seconds away.
    write_clip(Path("spliced.mp4"), [*draw_clip(40, 300), *draw_clip(40, 60, "shuffled")])
    write_clip(Path("cuts.mp4"), [image for person in range(42, 54) for image in list(draw_clip(person, FRAMES))[:12]])
    Path("list.csv").write_text("path,label,split\nspliced.mp4,fake,test\ncuts.mp4,real,test\n")
    spliced, cuts = frametell.json("predict", small_run, "spliced.mp4", "cuts.mp4")
    assert (spliced["verdict"], spliced["coverage"]) == ("unsure", {"seconds": 12, "scored_seconds": 12, "samples": 96})
    assert spliced["suspect"]
    assert all(stretch["start"] >= 9.5 for stretch in spliced["suspect"])
    assert (len(cuts["tracks"]) > 6, cuts["verdict"] != "fake") == (True, True)
    frametell("evaluate", small_run, "data=manifest", "data.root=.", "data.file=list.csv", "output=out")
    logits = {row["path"]: float(row["logit"]) for row in read_csv(Path("out/predictions.csv"))}
    assert logits == pytest.approx({one["path"]: one["logit"] for one in (spliced, cuts)}, abs=1e-4)


def test_video_that_was_not_seen_whole_or_is_too_slow_is_not_called_real(small_run, frametell):
    images = list(draw_clip(25, 100))
    write_video(Path("whole.mp4"), images)
    write_video(Path("slow.mp4"), images[::6], stamps=range(0, 100, 6))
    whole, slow = frametell.json("predict", small_run, "whole.mp4", "slow.mp4")
    (part,) = frametell.json("predict", small_run, "whole.mp4", "faces.windows=1")
    assert [one["verdict"] for one in (whole, slow, part)] == ["real", "unsure", "unsure"]
    assert "frames a second" in slow["verdict_reason"]
    assert "Set faces.windows=0" in part["verdict_reason"]


def test_page_goes_from_no_run_through_each_verdict_to_a_deleted_run(small_run, trained, page):
    for name, method in (("real", ""), ("伪造", "shuffled")):
        write_clip(Path(f"{name}.mp4"), draw_clip(25, FRAMES, method))
    pairs = zip(draw_clip(25, FRAMES), draw_clip(25, FRAMES, "shuffled"), strict=True)
    write_video(Path("both.mp4"), [np.vstack(pair) for pair in pairs])
    write_video(Path("faceless.mp4"), [scene()] * 20)
    Path("text.mp4").write_text("no video")
    Path("large.mp4").write_bytes(bytes(1_500_000))
    Path("secret.html").write_text("secret")
    answered, verdict = [], page.locator("#verdict")
    page.on("response", lambda response: answered.append(response.url))
    page.set_default_timeout(90_000)
    expect.set_options(timeout=90_000)

    def upload(file, *texts):
        page.locator("input[type=file]").first.set_input_files(file)
        for text in texts:
            expect(verdict).to_contain_text(text)

    def put(run):
        shutil.copytree(run, "coming")
        shutil.rmtree("runs/first", ignore_errors=True)
        Path("coming").rename("runs/first")

    with serving("runs") as port:
        page.goto(f"http://127.0.0.1:{port}")
        expect(verdict).to_contain_text("frametell train")
        Path("runs/linked").mkdir(parents=True)
        Path("runs/linked/report.html").symlink_to(Path("secret.html").absolute())
        put(small_run)
        expect(page.get_by_label("Run", exact=True)).to_have_value("runs/first")

        upload("real.mp4", "Called real", "real.mp4, with the run runs/first", "not proof")
        upload("伪造.mp4", "Called fake", "伪造.mp4", "Suspect: 0.0 to 1.0 s")
        page.wait_for_function("document.querySelector('video')?.videoWidth == 480")
        page.wait_for_function("[...document.images].some(image => image.naturalWidth > 1000)")
        Path("shown.mp4").write_bytes(page.request.get(page.locator("video").get_attribute("src")).body())
        with av.open("shown.mp4") as shown, av.open("伪造.mp4") as original:
            a, b = (
                np.array([frame.to_ndarray(width=48, height=48, format="rgb24") for frame in video.decode(video=0)])
                for video in (shown, original)
            )
        # The heat map, inside the box. It fades on frames with a low score.
        assert np.median(np.abs(a.astype(int) - b)[:, 16:36, 16:32].max(axis=(1, 2, 3))) > 25
        upload("both.mp4", "Unsure", "among 2 tracks that can happen by chance")
        expect(verdict.locator("tr img")).to_have_count(2)

        put(trained)
        expect(verdict).to_contain_text("calibration is flat")
        upload("faceless.mp4", "Cannot tell", "no face was found")
        expect(verdict).not_to_contain_text("no_face")
        upload("text.mp4", "text.mp4", "could not be scored")
        upload("large.mp4")
        expect(page.get_by_text("exceed").first).to_be_visible()
        report.write(Path("runs/first"))
        Path("runs/first/checkpoints/best.ckpt").write_text("cut short")
        expect(verdict).to_contain_text("is damaged, or is not this run's checkpoint")

        page.get_by_role("tab", name="Reports").click()
        expect(page.frame_locator("iframe").locator("h1")).to_contain_text("dianet")
        page.get_by_label("Sweep or run").click()
        expect(page.get_by_role("option")).to_have_count(1)  # The link that leads outside is not offered.
        page.keyboard.press("Escape")
        page.get_by_role("tab", name="Score a video").click()
        shutil.rmtree("runs/first")
        expect(verdict).to_contain_text("runs/first has been deleted")

        assert all(url.startswith((f"http://127.0.0.1:{port}", "blob:", "data:")) for url in answered)
        for file in (Path("secret.html").absolute(), "runs/../secret.html", "runs/linked/report.html"):
            assert status(port, f"/gradio_api/file={file}") == 403
        assert (status(port, "/"), status(port, "/", "elsewhere.example")) == (200, 400)
