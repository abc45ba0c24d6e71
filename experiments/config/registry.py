"""The short names of our own classes. Configs and stored runs use them, so that a class can move to another module.

A class that is not listed here works too, by its full path. It is then treated as the user's own code.
"""

MODULES = {
    "Classifier": "models.classifier",
    "CNN3D": "models.sequence",
    "CNNLSTM": "models.sequence",
    "CNNRNN": "models.cnn_rnn",
    "DIANet": "models.dianet",
    "DIANetPlus": "models.dianet_plus",
    "EfficientNet": "models.efficientnet",
    "Effort": "models.effort",
    "F3Net": "models.frequency",
    "GenD": "models.gend",
    "SBI": "models.sbi",
    "SPSL": "models.frequency",
    "CosineRestarts": "models.gend",
    "LateDecay": "models.sbi",
    "FlowVariant": "models.flow_variants",
    "FullFrameCNN": "models.full_frame",
    "MesoNet": "models.mesonet",
    "SequenceEnsemble": "models.sequence",
    "TimmClassifier": "models.timm_classifier",
    "FlowDataModule": "datamodules.samples.flow",
    "FrameDataModule": "datamodules.samples.frames",
    "PairedFrameDataModule": "datamodules.samples.paired",
    "OptionalReferenceDataModule": "datamodules.samples.optional_reference",
    "DeepfakeBenchTransform": "datamodules.samples.recipe_transforms",
    "FramingTransform": "datamodules.samples.recipe_transforms",
    "GenDTransform": "datamodules.samples.recipe_transforms",
    "SBITransform": "datamodules.samples.recipe_transforms",
    "SequenceDataModule": "datamodules.samples.sequences",
    "CelebDF": "datamodules.corpora.celebdf",
    "CelebDFPlusPlus": "datamodules.corpora.celebdf",
    "FakeAVCeleb": "datamodules.corpora.fakeavceleb",
    "DeeperForensics": "datamodules.corpora.deeperforensics",
    "FFIW": "datamodules.corpora.ffiw",
    "WildDeepfake": "datamodules.corpora.wilddeepfake",
    "DeepFakeDetection": "datamodules.corpora.dfd",
    "DeepfakeBench": "datamodules.corpora.deepfakebench",
    "Demo": "datamodules.corpora.demo",
    "DFDC": "datamodules.corpora.dfdc",
    "DFDCPreview": "datamodules.corpora.dfdc_preview",
    "FaceForensics": "datamodules.corpora.ffpp",
    "Folder": "datamodules.corpora.folder",
    "Manifest": "datamodules.corpora.manifest",
}


def full_path(target: str) -> str:
    return f"{MODULES[target]}.{target}" if target in MODULES else target


def short_name(target: str) -> str:
    name = target.rpartition(".")[2]
    return name if full_path(name) == target else target
