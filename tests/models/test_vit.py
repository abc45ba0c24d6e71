import copy

import pytest
import timm
import torch

from models.vit import ClassTokenBlock, end_at_class_token


@pytest.mark.parametrize(("pool", "is_shortened"), [("token", True), ("avg", False)])
def test_shortened_vit_has_the_features_gradients_and_names_of_timms(pool, is_shortened):
    torch.manual_seed(0)
    whole = timm.create_model("test_vit", img_size=48, num_classes=0, global_pool=pool, init_values=0.5).double()
    short, images = copy.deepcopy(whole), torch.randn(2, 3, 48, 48).double()
    end_at_class_token(short)
    assert isinstance(short.blocks[-1], ClassTokenBlock) == is_shortened
    assert short.state_dict().keys() == whole.state_dict().keys()
    torch.testing.assert_close(short(images), whole(images))
    for network in (short, whole):
        network(images)[:, 0].sum().backward()
    torch.testing.assert_close(*({name: one.grad for name, one in net.named_parameters()} for net in (short, whole)))
