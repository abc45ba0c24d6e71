"""Where the detectors' weight files are. Finding them imports neither torch nor TensorFlow."""

import importlib.util
import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

from datamodules.cache import file_digest
from datamodules.errors import DataError
from datamodules.faces.settings import FaceSettings

if TYPE_CHECKING:
    import numpy as np

RETINAFACE_REPOSITORY = "serengil/deepface"


def mtcnn_files() -> list[Path]:
    """Return the files of P-Net, R-Net and O-Net, which ship in the `mtcnn` package."""
    spec = importlib.util.find_spec("mtcnn")
    if spec is None or spec.origin is None:
        raise DataError("MTCNN's weights come with the mtcnn package, which is missing. Run: pip install mtcnn==1.0.0")
    return [Path(spec.origin).parent / "assets" / "weights" / f"{name}net.lz4" for name in "pro"]


def load_mtcnn_weights(file: Path) -> "list[np.ndarray]":
    """Load the arrays of one MTCNN network, in Keras's order and layout."""
    import joblib
    import lz4.frame

    # `joblib.load(file)` closes the file but not its LZ4 reader, whose finalizer then raises ValueError.
    return joblib.load(io.BytesIO(lz4.frame.decompress(file.read_bytes())))


def retinaface_path() -> Path:
    """Say where the `retina-face` package keeps its weights."""
    return Path(os.environ.get("DEEPFACE_HOME", Path.home())) / ".deepface" / "weights" / "retinaface.pth"


def retinaface_file() -> Path:
    """Return RetinaFace's file, downloading it if need be."""
    file = retinaface_path()
    if not file.is_file():
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(RETINAFACE_REPOSITORY, file.name, local_dir=file.parent)
        except Exception as error:  # The hub raises its HTTP library's errors as well as its own.
            raise DataError(
                f"RetinaFace's weights could not be downloaded ({type(error).__name__}). Get {file.name} from "
                f"huggingface.co/{RETINAFACE_REPOSITORY} and save it as {file}, or set faces.detector=mtcnn."
            ) from error
    return file


def weight_files(detector: str) -> list[Path]:
    """Return every file that the stored faces depend on. The tracker is MTCNN's last network with either detector."""
    return mtcnn_files() + ([retinaface_file()] if detector == "retinaface" else [])


def weight_digests(settings: FaceSettings) -> list[str]:
    return [] if settings.whole else [file_digest(file) for file in weight_files(settings.detector)]
