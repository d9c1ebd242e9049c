"""What compositional runs share, encoded before any trial starts."""

from protosweep.backbones.image_work import ImageWork
from protosweep.trainables.compositional.model import pair_prompts, primitive_features
from protosweep.trainables.vision.inputs import VisionInputs


class CompositionalInputs(VisionInputs):
    kind = "compositional"

    def prompt_words(self) -> list[str]:
        datasets = [self.dataset(key) for key in self.data_keys()]
        return [word for dataset in datasets for word in self.settings.words(dataset.attrs + dataset.objs)]

    def _splits(self, test: bool) -> dict[str, list[str]]:
        """The splits that a run reads, by the setting that names their data."""
        wanted = {"data": ["train", "val"] if hasattr(self.settings, "epochs") else ["val"]}
        if test:
            wanted.setdefault("test_data" if self.settings.test_data else "data", []).append("test")
        return wanted

    def image_work(self, seed: int, test: bool) -> list[ImageWork]:
        model = self.code.model_class(self.settings)
        paths = [self.dataset(key).paths(split) for key, splits in self._splits(test).items() for split in splits]
        return [model.image_work(self.settings, self.encoder, own) for own in paths]

    def warm(self, seed: int, test: bool) -> None:
        settings, encoder = self.settings, self.encoder
        _ = encoder.logit_scale
        for key in self._splits(test):
            dataset = self.dataset(key)
            attrs, objs = settings.words(dataset.attrs), settings.words(dataset.objs)
            for words in (attrs, objs):
                primitive_features(encoder, words)
            if self.code.model_class(settings).reads_frozen_pairs:
                for _features in encoder.text_groups([pair_prompts(attr, objs) for attr in attrs]):
                    pass
        super().warm(seed, test)
