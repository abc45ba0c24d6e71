"""The commands that look at a corpus, a recipe or the cache, and train nothing."""

import json
from typing import Any

from datamodules.cache import Cache
from datamodules.faces.prepare import framed_like, prepare
from experiments.config.components import load_target, parameters
from experiments.config.compose import Settings, resolve
from experiments.config.schema import Config
from experiments.config.values import unknown_setting
from experiments.data import Corpora
from experiments.launch.choose import executor_for


def prepare_corpus(settings: Settings) -> list[dict[str, Any]]:
    config = resolve(settings)
    index = Corpora().index(config, config.data)
    with executor_for([config]) as executor:
        faces = config.evaluation.faces(framed_like(index, config.faces, Cache(config.cache), executor.workers))
        clips = prepare(index, faces, Cache(config.cache), config.prepare, workers=executor.workers)
    return [
        {
            "path": clip.video.path,
            "status": clip.summary.status,
            "frames": clip.summary.frames,
            "frames_with_face": clip.summary.frames_with_face,
            "tracks": len(clip.summary.tracks),
            "reason": clip.summary.reason,
            "file": str(clip.file) if clip.file.exists() else None,
        }
        for clip in clips
    ]


def describe(settings: Settings) -> dict[str, Any]:
    config = resolve(settings)
    from experiments.checks import check
    from experiments.config.build import build_blank_model
    from experiments.training.memory import estimate_memory

    check([config], training=False)
    model = build_blank_model(config)

    def count(module: Any) -> dict[str, int]:
        sizes = [(parameter.numel(), parameter.requires_grad) for parameter in module.parameters()]
        return {"parameters": sum(size for size, _ in sizes), "trainable": sum(size for size, free in sizes if free)}

    layers = [
        {"name": name, "type": type(module).__name__, **count(module)}
        for name, module in model.network.named_modules()
        if name and name.count(".") < 2 and count(module)["parameters"]
    ]
    description = {"config": config.plain(), "defaults": _other_arguments(config), "layers": layers}
    return count(model) | description | {"memory": estimate_memory(config, model)}


def _other_arguments(config: Config) -> dict[str, Any]:
    """List the arguments that can be set though the recipe does not list them, with their class's defaults."""
    from experiments.config.build import SHARED_WITH_SAMPLES, input_shape

    found = {}
    for key, given in (("model", input_shape(config)), ("samples", ("corpus", *SHARED_WITH_SAMPLES)), ("data", ())):
        component = getattr(config, key)
        for name, parameter in parameters(load_target(component, key)).items():
            if name not in component and name not in given:
                found[f"{key}.{name}"] = json.loads(json.dumps(parameter.default, default=str))
    return found


def cache_sizes(settings: Settings, clear: str | None) -> dict[str, Any]:
    for key in settings.keys() - {"cache"}:
        raise unknown_setting(key, ["cache"])
    cache = Cache(settings.get("cache"))
    if clear:
        cache.clear(clear)
    return {"root": str(cache.root), "bytes": cache.sizes()}
