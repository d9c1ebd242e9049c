"""Encode, before any trial starts, what compositional runs share."""

from protosweep.devices import can_compile
from protosweep.trainables.czsl import anchors, models
from protosweep.trainables.czsl.settings import LGProSettings
from protosweep.trainables.workspace import Workspace


def warm(settings: LGProSettings, seed: int, test: bool, workspace: Workspace) -> None:
    encoder, active = settings.encoder(workspace), settings.active()
    trains = "epochs" in active
    wanted = {"data": ["train"] * trains + ["val"]}
    if test:
        wanted.setdefault("test_data" if settings.test_data else "data", []).append("test")
    _ = encoder.logit_scale
    if "compile" in active and settings.wants_compiling(encoder.device):
        can_compile(encoder.device)  # here its note reaches the user, and in a trial only the run's log
    for key, splits in wanted.items():
        dataset = settings.dataset(workspace, key)
        model = models.ZeroShotModel(settings, encoder, settings.words(dataset.attrs), settings.words(dataset.objs))
        model.frozen_primitives()
        if active.get("tuning") == "heads" or not trains:
            for _ in encoder.text_groups([model.pair_prompts(attr) for attr in range(len(model.attrs))]):
                pass
        for split in splits:
            if active.get("tuning") == "full":
                encoder.pixels(dataset.paths(split), encoder.backbone())
            else:
                encoder.images(dataset.paths(split))
    if lines := settings.texts(seed, workspace):
        anchors.embed_descriptions(lines, workspace.encoder(settings.backbone))
