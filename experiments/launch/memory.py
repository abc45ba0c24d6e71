"""Turning an out-of-memory error into advice on which setting to change."""

from collections.abc import Iterator
from contextlib import contextmanager

from experiments.errors import ConfigError

# CUDA and Apple's MPS, cuDNN and cuBLAS, and the CPU.
SIGNS = ("out of memory", "STATUS_ALLOC_FAILED", "can't allocate memory")
SHARING = "If trials share a GPU, lower sweep.parallel."


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in SIGNS)


def memory_advice(training: bool) -> str:
    if training:
        return (
            "training ran out of memory. Set model.activation_checkpointing=true, or raise trainer.devices, which "
            "divides each batch among more GPUs. Or halve samples.batch_size and double "
            f"trainer.accumulate_grad_batches. {SHARING}"
        )
    return f"scoring ran out of memory. Lower samples.scoring_batch_size. {SHARING}"


@contextmanager
def out_of_memory_as_advice() -> Iterator[None]:
    """Raise a ConfigError instead, with the advice that the `MemoryAdvice` callback has attached."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        unknown = f"the device ran out of memory. Check with nvidia-smi what else is using it. {SHARING}"
        raise ConfigError(getattr(error, "__notes__", [unknown])[-1]) from error
