"""Building every part of a run before any work, so that a mistake shows at once."""

from collections.abc import Sequence

import torch

from datamodules.cache import fingerprint
from datamodules.corpora.index import Index
from experiments.config.build import build_blank_model, build_datamodule, input_shape
from experiments.config.components import build
from experiments.config.registry import MODULES
from experiments.config.schema import Config
from experiments.errors import ConfigError
from experiments.init import starting_model
from experiments.launch.hardware import TPU
from experiments.launch.launcher import Devices
from experiments.training.callbacks import monitor_mode
from experiments.training.trainer import build_trainer
from models.detector import Detector

# The base class alone can check these, so a sweep over them builds its network only once.
RATES = ("lr", "weight_decay", "momentum", "warmup")


def check(
    configs: Sequence[Config], training: bool = True, download: bool = True, scattered: Sequence[list[Index]] = ()
) -> list[Devices]:
    """Build each config's parts, so that a mistake shows before any work. Return each one's devices.

    `scattered` lists, for each config, its corpora that have no adjacent frames.
    """
    for config, indexes in zip(configs, scattered, strict=False):
        for index in indexes:
            build_datamodule(config).check_index(index)
    found = []
    built: set[str] = set()
    devices_of: dict[str, Devices] = {}
    for config in configs:
        if (settings := fingerprint(config.trainer)) not in devices_of:
            devices_of[settings] = devices_for(config, training)
        found.append(devices_of[settings])
        if training:
            datamodule = build_datamodule(config)
            datamodule.check_settings(found[-1].count)
            if config.data["split"] == "frames" and not datamodule.takes_stills:
                raise ConfigError("split=frames needs a recipe on single frames.")
            if not config.monitor_mode:
                monitor_mode(config.monitor)
            _check_model(config, built, download)
    return found


def _check_model(config: Config, built: set[str], download: bool) -> None:
    is_ours = config.model.get("_target_") in MODULES
    rates = {name: value for name, value in config.model.items() if name in RATES and is_ours}
    build(rates | {"_target_": "models.detector.Detector"}, "model", Detector)
    others = {name: value for name, value in config.model.items() if name not in rates}
    if (key := fingerprint(others, input_shape(config), config.init)) not in built:
        model = starting_model(config) if download else build_blank_model(config)
        model.check_optimizer()
        built.add(key)


def devices_for(config: Config, training: bool) -> Devices:
    trainer = build_trainer(config, training=training)
    if trainer.num_nodes > 1 or (trainer.num_devices > 1 and config.trainer["accelerator"] in TPU):
        raise ConfigError("a training uses one machine, and one TPU core. For more, use the modules in a script.")
    cuda = trainer.strategy.root_device.type == "cuda"
    counted = cuda and config.trainer["devices"] == trainer.num_devices
    return Devices(trainer.num_devices, cuda, torch.cuda.device_count() if counted else 0)
