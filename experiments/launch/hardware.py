"""What the devices can do, and the Trainer settings that follow from it."""

import warnings
from pathlib import Path
from typing import Any, override

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy

from experiments.errors import ConfigError
from experiments.launch.memory import is_out_of_memory, memory_advice

TPU = ("tpu", "xla")
CPU_INFO = Path("/proc/cpuinfo")
# The first CUDA compute capability with tensor cores. Older cards gain little or nothing from float16.
FLOAT16_FROM = (7, 0)
BUILDS = "pytorch.org/get-started lists the builds"


def uses_cuda(accelerator: str) -> bool:
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


def has_native_bfloat16(accelerator: str) -> bool:
    """Say whether bfloat16 is computed in hardware. Where it is emulated, it is slower than float32."""
    if uses_cuda(accelerator):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if accelerator in ("auto", "gpu", "mps") and torch.backends.mps.is_available():
        return False
    cpu_flags = CPU_INFO.read_text().split() if CPU_INFO.exists() else []
    return accelerator in TPU or "avx512_bf16" in cpu_flags or "amx_bf16" in cpu_flags


def precision_for(accelerator: str, setting: Any = "auto", training: bool = True) -> Any:
    """Translate our two names for a precision, `auto` and `bfloat16`, into Lightning's."""
    if setting == "bfloat16" or (setting == "auto" and has_native_bfloat16(accelerator)):
        return "bf16-true" if accelerator in TPU else "bf16-mixed"  # XLA has no mixed mode.
    if setting != "auto":
        return setting
    # Scoring stays in float32, because a model that was trained in another precision can overflow float16.
    has_float16 = uses_cuda(accelerator) and torch.cuda.get_device_capability() >= FLOAT16_FROM
    return "16-mixed" if has_float16 and training else "32-true"


def for_hardware(arguments: dict[str, Any], training: bool) -> dict[str, Any]:
    """Fill in the Trainer arguments that depend on the devices, and add the callbacks that look after them."""
    arguments, accelerator = dict(arguments), str(arguments["accelerator"])
    arguments["precision"] = precision_for(accelerator, arguments["precision"], training)
    callbacks: list[Callback] = [MemoryAdvice(), NoSigtermHandling()]
    if uses_cuda(accelerator) and training:
        autotune = arguments.get("benchmark") is None and not arguments.get("deterministic")
        callbacks.append(FastKernels(autotune, tf32=str(arguments["precision"]).endswith("-mixed")))
        if count_gpus(arguments["devices"]) > 1:
            synchronised = arguments.setdefault("sync_batchnorm", True)
            arguments.setdefault("strategy", ddp_strategy(synchronised))
    return arguments | {"callbacks": [*callbacks, *arguments.get("callbacks", ())]}


def ddp_strategy(synchronised: bool) -> DDPStrategy:
    """Return DDP without its copy of the gradients. With synchronised batch norm, it need not send buffers either."""
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # Older torch has only this name.
    return DDPStrategy(gradient_as_bucket_view=True, broadcast_buffers=not synchronised)


def count_gpus(devices: Any) -> int:
    if str(devices) in ("auto", "-1"):
        return torch.cuda.device_count()
    if isinstance(devices, list) or "," in str(devices):
        return len(devices if isinstance(devices, list) else devices.strip(",").split(","))
    return int(devices) if str(devices).isdigit() else 1  # Lightning refuses anything else.


def require_working(device: torch.device) -> None:
    """Run a tiny kernel on a GPU. torch lists GPUs that its build or the driver cannot use, and fails only later."""
    if device.type != "cuda":
        return
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own warning is many lines long.
            torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].partition(". Please")[0].rstrip(".")
        build = f"torch {torch.__version__} (CUDA {torch.version.cuda})"
        raise ConfigError(f"{build} cannot use GPU {device.index}: {cause}. {_remedy(cause, device)}") from error


def _remedy(cause: str, device: torch.device) -> str:
    if "no kernel image" in cause:
        capability = torch.cuda.get_device_capability(device)
        version = "12.6" if capability < (10, 0) else "12.8 or later"
        name = torch.cuda.get_device_name(device)
        return f"For the {name}, install torch and torchvision built for CUDA {version} ({BUILDS})."
    if "driver" in cause.lower():
        return (
            "Update the NVIDIA driver, or install torch and torchvision built for the CUDA version that nvidia-smi "
            f"shows or an older one ({BUILDS})."
        )
    return "Check the GPU with nvidia-smi. Choose another with CUDA_VISIBLE_DEVICES, or set trainer.accelerator=cpu."


class FastKernels(Callback):
    """Turns on cuDNN's autotuning and TF32 matrix products for training steps, and off again for everything else.

    Autotuning is repeated for each new input shape, and scoring has many shapes. TF32 is only for mixed precision,
    where it is already more exact than the layers around it.
    """

    def __init__(self, autotune: bool, tf32: bool) -> None:
        self._autotune, self._tf32 = autotune, tf32
        self._before: tuple[bool, bool] | None = None

    @override
    def on_train_batch_start(self, *_: Any) -> None:
        if self._before is None:
            self._before = torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32
            torch.backends.cudnn.benchmark |= self._autotune
            torch.backends.cuda.matmul.allow_tf32 |= self._tf32

    def _restore(self, *_: Any, **__: Any) -> None:
        if self._before is not None:
            torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32 = self._before
        self._before = None

    on_validation_start = on_train_end = on_exception = _restore


class NoSigtermHandling(Callback):
    """Disables Lightning's handling of SIGTERM: the handler, and the broadcast before each step that matches it.

    That broadcast waits for the GPU, and the handler's own blocks a rank in scoring. Without them, SIGTERM terminates
    the rank at once, and `Launcher` terminates the others.
    """

    @override
    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


class MemoryAdvice(Callback):
    """Adds a note to an out-of-memory error that names the setting to change."""

    @override
    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if is_out_of_memory(exception):
            exception.add_note(memory_advice(trainer.training))
