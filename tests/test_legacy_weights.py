"""Weight files in the format of torch before 1.6."""

import pickle
from pathlib import Path

import pytest
import timm
import torch

from experiments.init import read_checkpoint
from frametell_legacy_weights import convert_legacy_weights
from models.backbone import create


def save_legacy(content, file):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, file, _use_new_zipfile_serialization=False)
    return Path(file)


def test_views_parameters_and_dtypes_keep_their_values():
    matrix = torch.arange(12.0).view(3, 4)
    content = {"view": matrix.T[1:, 1:], "base": matrix, "parameter": torch.nn.Parameter(matrix + 1), "epoch": 3}
    content |= {"count": torch.tensor(7), "half": matrix.half(), "empty": torch.zeros(0)}
    torch.testing.assert_close(read_checkpoint(save_legacy(content, "old.pth")), content, rtol=0, atol=0)


@pytest.mark.parametrize("source", ["download", "weights"])
def test_backbone_loads_legacy_weights(source, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", "torch")
    expected = timm.create_model("legacy_xception").state_dict()
    file = save_legacy(expected, "torch/hub/checkpoints/xception-43020ad28.pth")
    model = create("legacy_xception.tf_in1k", True, file if source == "weights" else None)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_pickled_code_is_not_run():
    class CreatesFile:
        def __reduce__(self):
            return Path.touch, (Path("created"),)

    file = save_legacy({"weight": CreatesFile()}, "old.pth")
    with pytest.raises(pickle.UnpicklingError, match="only tensors"), convert_legacy_weights(file):
        pass
    assert not Path("created").exists()


def test_truncated_file_is_refused():
    file = save_legacy({"weight": torch.ones(100)}, "old.pth")
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(pickle.UnpicklingError, match="truncated"), convert_legacy_weights(file):
        pass
