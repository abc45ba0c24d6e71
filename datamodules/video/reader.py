"""One pass over a video file, keeping whatever decodes."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import av
import numpy as np

from datamodules.errors import DataError
from datamodules.video.picture import Picture, orientation

MAX_SIDE = 8192
MAX_HOURS = 4
MAX_FRAMES = 1_000_000
# FFmpeg goes by content, not by name, and would follow a playlist to other files or hosts.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,mxf,dv,yuv4mpegpipe"
# PyAV 18 refuses a file whose title is not UTF-8, unless told otherwise. PyAV 19 accepts it, and has no such option.
LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
MISSING_SECONDS_ALLOWED = 0.3


class UnreadableVideo(DataError):
    """The file holds no video that we can or will decode."""


@dataclass(frozen=True)
class Header:
    """What a file says about itself. The frame count is an estimate where the container gives none."""

    width: int
    height: int
    frames: int
    seconds: float
    frame_rate: float
    codec: str
    bit_rate: float


class VideoReader:
    """Reads a file's pictures once. Afterwards, `frames`, `frame_rate` and `damage` describe the file."""

    is_still = has_gaps = False

    def __init__(self, path: Path, threads: int = 1) -> None:
        self.damage, self._path = "", path
        self._times: list[float] = []
        self._stamps: list[int] = []
        if not path.is_file():
            raise UnreadableVideo("there is no such file")
        if path.stat().st_size == 0:
            raise UnreadableVideo("the file is empty")
        try:
            self._container = av.open(
                str(path.absolute()), container_options={"format_whitelist": CONTAINERS}, **LENIENT
            )
        except av.FFmpegError as error:
            raise UnreadableVideo(f"it is no video file, or its index is lost ({error.strerror})") from error
        try:
            self._stream = self._main_stream()
            self.header = self._read_header()
            check_limits(self.header.width, self.header.height, self.header.frames, self.header.seconds)
        except UnreadableVideo:
            self._container.close()
            raise
        self._stream.codec_context.thread_type, self._stream.codec_context.thread_count = "AUTO", threads

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Picture]:
        return (picture for _, picture in self.numbered())

    @property
    def frames(self) -> int:
        return len(self._times)

    @property
    def frame_rate(self) -> float:
        return frame_rate(self._times)

    def count(self) -> int:
        """Count the frames before reading them. Headers are often wrong about this."""
        with VideoReader(self._path) as other:
            if other._has_exact_stamps():
                self._stamps = sorted(other._packet_stamps())
                self._times = (np.array(self._stamps) * float(other._stream.time_base or 0)).tolist()
            if not self._stamps or len(set(self._stamps)) < len(self._stamps):
                self._stamps = []
                with VideoReader(self._path) as again:
                    self._times = [again._time(number, frame) for number, frame in enumerate(again._frames())]
        check_limits(0, 0, self.frames, 0)
        return self.frames

    def numbered(self, wanted: int = 0) -> Iterator[tuple[int, Picture]]:
        """Yield the pictures with their frame numbers: all of them, or only `wanted` evenly spread ones."""
        pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        height = None
        for number, frame in self._spread_frames(wanted) if wanted else self._all_frames():
            check_limits(frame.width, frame.height, number, 0)
            if height is None:
                turn = orientation(frame)
            # Every frame is addressed at the first one's height, so a track survives a change of resolution.
            picture = Picture(frame, self._times[number] - self._times[0], turn, pixel_aspect, height)
            height = picture.height
            yield number, picture
        if height is None:
            raise UnreadableVideo("not one frame could be decoded")

    def keyframes(self) -> Iterator[Picture]:
        """Yield only the pictures that are coded on their own, which is a quick look at the whole video."""
        self._stream.codec_context.skip_frame = "NONKEY"
        return iter(self)

    def _all_frames(self) -> Iterator[tuple[int, av.VideoFrame]]:
        self._times = []
        for number, frame in enumerate(self._frames()):
            self._times.append(self._time(number, frame))
            yield number, frame

    def _spread_frames(self, wanted: int) -> Iterator[tuple[int, av.VideoFrame]]:
        numbers = set(spread(self.count(), wanted))
        if not self._stamps:
            return ((number, frame) for number, frame in enumerate(self._frames()) if number in numbers)
        number_at = {self._stamps[number]: number for number in numbers}
        # Only in H.264 is it certain that no other frame is built on a frame that is marked as no reference.
        needed = number_at if self.header.codec == "h264" else None
        return ((number_at[frame.pts], frame) for frame in self._frames(needed) if frame.pts in number_at)

    def _time(self, number: int, frame: av.VideoFrame) -> float:
        return number / self.header.frame_rate if frame.time is None else frame.time

    def _has_exact_stamps(self) -> bool:
        """Say whether the container holds one packet per frame, each with the time at which it is shown."""
        return self._container.format.name.startswith(("mov", "matroska"))

    def _packet_stamps(self) -> Iterator[int]:
        with suppress(av.FFmpegError):  # Decoding will meet the same damage, and report it.
            for packet in self._container.demux(self._stream):
                if packet.size and not (packet.is_discard or packet.is_corrupt):
                    yield packet.pts or 0

    def _frames(self, needed: Container[int] | None = None) -> Iterator[av.VideoFrame]:
        """Decode the stream. Frames whose stamps are not `needed` are skipped, unless others are built on them."""
        reached = 0.0
        try:
            # All streams count towards the end: the sound may well outlast the picture.
            for packet in self._container.demux():
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and packet.time_base:
                    reached = max(reached, (stamp + (packet.duration or 0)) * float(packet.time_base))
                if packet.stream.index == self._stream.index and packet.size:
                    if needed is not None:
                        self._stream.codec_context.skip_frame = "DEFAULT" if packet.pts in needed else "NONREF"
                    yield from self._decode(packet)
        except av.FFmpegError as error:
            self.damage = f"reading stopped at {reached:.1f} s ({error.strerror})"
        yield from self._decode(None)
        if reached < self.header.seconds - max(MISSING_SECONDS_ALLOWED, 2 / self.header.frame_rate):
            self.damage = f"it ends at {reached:.1f} s of {self.header.seconds:.1f} s"

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        if packet is not None and packet.is_corrupt:
            self.damage = "a frame is cut short"
            return []
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError as error:
            self.damage = f"some frames could not be decoded ({error.strerror})"
            return []
        return frames

    def _main_stream(self) -> av.VideoStream:
        cover_art = av.stream.Disposition.attached_pic
        streams = [stream for stream in self._container.streams.video if not stream.disposition & cover_art]
        if not streams:
            raise UnreadableVideo("it has no video stream")
        streams = [stream for stream in streams if stream.codec_context is not None]
        if not streams:
            raise UnreadableVideo("FFmpeg has no decoder for its codec")
        return max(streams, key=lambda stream: stream.codec_context.width * stream.codec_context.height)

    def _read_header(self) -> Header:
        stream, container = self._stream, self._container
        rate = float(stream.average_rate or stream.guessed_rate or 30)
        seconds = (container.duration or 0) / av.time_base
        if container.format.name == "avi" and stream.time_base:
            # FFmpeg shortens a cut AVI's duration to fit the file. The frame count still tells the truth.
            seconds = max(seconds, float(stream.frames * stream.time_base))
        return Header(
            width=stream.codec_context.width,
            height=stream.codec_context.height,
            frames=stream.frames or round(seconds * rate),
            seconds=seconds,
            frame_rate=rate,
            codec=stream.codec_context.codec.canonical_name,
            bit_rate=float(stream.codec_context.bit_rate or container.bit_rate or 0),
        )


def spread(total: int, wanted: int) -> list[int]:
    """Choose evenly spread positions from the first to the last, both included."""
    return np.unique(np.linspace(0, total - 1, min(wanted, total), dtype=int)).tolist()


def frame_rate(times: Sequence[float]) -> float:
    """Return the usual number of frames per second, or 0 if the times do not tell. Pauses do not count."""
    steps = np.diff(times)
    if not (steps > 0).any():
        return 0.0
    # A container may round times to milliseconds, so the median step alone would be off by 1%.
    usual = steps[np.abs(steps / np.quantile(steps[steps > 0], 0.5, method="lower") - 1) < 0.5]
    return round(float(1 / usual.mean()), 2)


def check_limits(width: int, height: int, frames: int, seconds: float) -> None:
    if max(width, height) > MAX_SIDE:
        raise UnreadableVideo(f"its {width}x{height} picture is past the limit of {MAX_SIDE} px a side; scale it down")
    if frames > MAX_FRAMES or seconds > MAX_HOURS * 3600:
        raise UnreadableVideo(f"it is past the limit of {MAX_HOURS} hours or {MAX_FRAMES:,} frames; cut it into parts")
