"""Frames, written as a GIF or an MP4 as they come."""

import base64
import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from tfrl.internal.extras import require_extra
from tfrl.internal.files import staged

AddFrame = Callable[[np.ndarray], None]


@contextlib.contextmanager
def recording(path: Path, frames_per_second: float) -> Iterator[AddFrame]:
    """Gives a function that adds a frame. The file appears, whole, when the context ends."""
    if (encoder := _ENCODERS.get(path.suffix.lower())) is None:
        raise ValueError(f"video must be a path that ends in .gif or .mp4, but is {str(path)!r}.")
    with staged(path) as stage, encoder(stage, frames_per_second) as add:
        yield lambda frame: add(_checked(frame))


def as_html(path: Path) -> str:
    """A tag that holds the video itself, so that a notebook shows it wherever it is opened."""
    data = base64.b64encode(path.read_bytes()).decode()
    if path.suffix.lower() == ".gif":
        return f'<img alt="The first episode" src="data:image/gif;base64,{data}">'
    return f'<video controls loop src="data:video/mp4;base64,{data}"></video>'


def _checked(frame: object) -> np.ndarray:
    array = np.asarray(frame)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] not in (3, 4):
        found = repr(frame) if frame is None else f"{array.dtype} of shape {array.shape}"
        raise ValueError(f"For a video, the environment's render must give uint8 [height, width, 3], but gave {found}.")
    return np.ascontiguousarray(array[..., :3])


@contextlib.contextmanager
def _gif(path: Path, frames_per_second: float) -> Iterator[AddFrame]:
    from PIL import Image

    images: list[Image.Image] = []
    yield lambda frame: images.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
    milliseconds = max(1000 / frames_per_second, 20)  # Browsers show a shorter frame for a tenth of a second.
    images[0].save(path, "GIF", save_all=True, append_images=images[1:], duration=milliseconds, loop=0)


@contextlib.contextmanager
def _mp4(path: Path, frames_per_second: float) -> Iterator[AddFrame]:
    av = require_extra("av", "video", "An MP4, unlike a GIF,")
    with av.open(str(path), "w", format="mp4") as file:
        stream = file.add_stream("h264", rate=Fraction(frames_per_second).limit_denominator(1000))
        stream.pix_fmt = "yuv420p"  # The one that browsers play. It needs sides of even length.

        def add(frame: np.ndarray) -> None:
            frame = np.pad(frame, [(0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)], "edge")
            if not stream.codec_context.is_open:
                stream.height, stream.width = frame.shape[:2]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))

        yield add
        file.mux(stream.encode())


_ENCODERS = {".gif": _gif, ".mp4": _mp4}
