"""Skipping the part of a ViT's last block whose output nothing reads."""

from typing import Any

from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


class ClassTokenBlock(nn.Module):
    """A ViT's last block, with the same layers and names, that maps [B, N, C] tokens to the class token [B, 1, C].

    The other tokens do not go through its MLP, which is two thirds of a block's arithmetic.
    """

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.norm1, self.attn, self.ls1 = block.norm1, block.attn, block.ls1
        self.norm2, self.mlp, self.ls2 = block.norm2, block.mlp, block.ls2

    def forward(self, tokens: Tensor) -> Tensor:
        token = tokens[:, :1] + self.ls1(self.attn(self.norm1(tokens))[:, :1])
        return token + self.ls2(self.mlp(self.norm2(token)))


def end_at_class_token(body: Any) -> None:
    """Shorten the last block, if the network is a plain ViT whose features are its class token."""
    if type(body) is VisionTransformer and body.global_pool == "token" and type(body.blocks[-1]) is Block:
        body.blocks[-1] = ClassTokenBlock(body.blocks[-1])
