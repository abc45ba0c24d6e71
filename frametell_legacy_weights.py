"""Converting weight files in the format of torch before 1.6, which torch 2.16 no longer loads with `weights_only=True`.

The published weights of Xception and PWC-Net have that format: five pickles, then each storage's length and bytes.
No pickled code is run. This is a top-level module because `models` and `datamodules`, which do not import each other,
both need it.
"""

import argparse
import pickle
import tempfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

SIGNATURE = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


@contextmanager
def convert_legacy_weights(file: Path) -> Iterator[Path]:
    """Yield `file`, or a temporary copy in today's format if it has the legacy one.

    Raises:
        pickle.UnpicklingError: A legacy file is damaged, or holds more than tensors and plain values.
    """
    with file.open("rb") as stream:
        is_legacy = stream.read(len(SIGNATURE)) == SIGNATURE
        content = _read_content(stream, file.stat().st_size) if is_legacy else None
    if not is_legacy:
        yield file
        return
    with tempfile.TemporaryDirectory() as directory:
        torch.save(content, converted := Path(directory, "weights.pt"))
        yield converted


def _read_content(stream: BufferedReader, file_size: int) -> Any:
    storages: dict[str, Tensor] = {}
    try:
        _version, _platform, content, keys = (_Unpickler(stream, storages, file_size).load() for _ in range(4))
        for key in keys:
            storage, element_count = storages.pop(key), int.from_bytes(stream.read(8), "little")
            byte_count = stream.readinto(storage.view(torch.uint8).numpy().data)
            if (element_count, byte_count) != (len(storage), storage.nbytes):
                raise ValueError(f"storage {key} is truncated")
        if storages:
            raise ValueError(f"storage {min(storages)} has no data")
    except (EOFError, KeyError, RuntimeError, TypeError, ValueError, AttributeError) as error:
        raise pickle.UnpicklingError(f"the legacy weight file is damaged ({error})") from error
    return content


def _rebuild_tensor(storage: Tensor, offset: int, size: Any, stride: Any, *_: Any) -> Tensor:
    return storage.as_strided(size, stride, storage.storage_offset() + offset)  # This checks the bounds.


class _Unpickler(pickle.Unpickler):
    """Builds only plain values and tensors. It allocates each storage in `storages`, and leaves it to be filled."""

    def __init__(self, stream: BufferedReader, storages: dict[str, Tensor], file_size: int) -> None:
        super().__init__(stream, encoding="utf-8")
        self._storages, self._unallocated_bytes = storages, file_size

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "argparse", "Namespace":  # timm's training checkpoints have one.
                return argparse.Namespace
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return _rebuild_tensor
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in STORAGE_DTYPES:
                return STORAGE_DTYPES[name]
        raise pickle.UnpicklingError(f"a weight file must hold only tensors and plain values; got {module}.{name}")

    def persistent_load(self, identifier: Any) -> Tensor:
        _, dtype, key, _device, element_count, view = identifier
        if key not in self._storages:
            self._unallocated_bytes -= element_count * dtype.itemsize
            if self._unallocated_bytes < 0:
                raise ValueError("its storages are larger than the file")
            self._storages[key] = torch.empty(element_count, dtype=dtype, device="cpu")
        return self._storages[key][view[1] :] if view else self._storages[key]
