"""Finding a network's repeated blocks, and running them compiled or with activation checkpointing."""

from collections import Counter
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

# A dictionary, a key, and the value that the key has for the duration of `patch_items`.
type Patch = tuple[MutableMapping[str, Any], str, Any]


def find_blocks(network: nn.Module) -> list[nn.Module]:
    """List the outermost modules that hold several layers with weights, and whose class occurs more than once.

    Those are the blocks of a ViT, a ResNet or an EfficientNet. torch's own containers do not count.
    """
    class_counts = Counter(map(type, network.modules()))

    def is_block(module: nn.Module) -> bool:
        is_container = type(module) in (nn.Sequential, nn.ModuleList, nn.ModuleDict)
        weight_count = sum(parameter.ndim > 1 for parameter in module.parameters())
        return class_counts[type(module)] > 1 and not is_container and weight_count > 1

    def search(module: nn.Module) -> Iterator[nn.Module]:
        for child in module.children():
            yield from [child] if is_block(child) else search(child)

    candidates = list(dict.fromkeys(search(network)))
    candidate_counts = Counter(map(type, candidates))
    return [block for block in candidates if candidate_counts[type(block)] > 1]


@contextmanager
def patch_items(patches: Sequence[Patch]) -> Iterator[None]:
    """Set items of dictionaries, and restore or remove them on exit."""
    originals = [(mapping, key, key in mapping, mapping.get(key)) for mapping, key, _ in patches]
    for mapping, key, value in patches:
        mapping[key] = value
    try:
        yield
    finally:
        for mapping, key, existed, value in originals:
            if existed:
                mapping[key] = value
            else:
                mapping.pop(key, None)


def build_block_patches(blocks: Sequence[nn.Module], checkpoint_count: int, compile_mode: str | None) -> list[Patch]:
    """Replace each block's `forward`. The first `checkpoint_count` blocks recompute their activations in backward."""
    patches: list[Patch] = []
    for index, block in enumerate(blocks):
        forward = partial(compile_function(_call, compile_mode), block.forward) if compile_mode else block.forward
        if index < checkpoint_count:
            forward = partial(_run_checkpointed, list(block.modules()), forward)
        if compile_mode or index < checkpoint_count:
            patches.append((vars(block), "forward", forward))
    return patches


@cache
def compile_function(function: Callable[..., Any], mode: str) -> Callable[..., Any]:
    """Compile a function, not a module, so that checkpoints, copies, scoring and Grad-CAM are not affected."""
    # Each shape of a CNN's blocks is one compilation. SBI takes a gradient within its step.
    settings = torch._dynamo.config.patch(recompile_limit=64, allow_rnn=True, trace_autograd_ops=True)
    return settings(torch.compile(function, mode=mode, dynamic=False))


def _call(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Blocks with the same class and shapes share one compilation of this function."""
    return forward(*args, **kwargs)


def _run_checkpointed(layers: Sequence[nn.Module], forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # The recomputation needs the parameters of this call, which `functional_call` will have swapped back by then.
    # It gets copies of the buffers, so that batch normalisation updates its statistics once.
    patches: list[Patch] = [(layer._parameters, *item) for layer in layers for item in layer._parameters.items()]
    for layer in layers:
        patches += [
            (layer._buffers, name, value.clone()) for name, value in layer._buffers.items() if value is not None
        ]
    call_count = 0

    def run(*args: Any) -> Any:
        nonlocal call_count
        call_count += 1
        with patch_items(patches if call_count > 1 else ()):
            return forward(*args, **kwargs)

    return checkpoint(run, *args, use_reentrant=False)
