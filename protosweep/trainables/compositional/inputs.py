"""What compositional runs share, encoded before any trial starts."""

from protosweep.trainables.compositional.model import pair_prompts, primitive_features
from protosweep.trainables.vision.inputs import VisionInputs


class CompositionalInputs(VisionInputs):
    kind = "compositional"

    def prompt_words(self) -> list[str]:
        datasets = [self.dataset(key) for key in self.data_keys()]
        return [word for dataset in datasets for word in self.settings.words(dataset.attrs + dataset.objs)]

    def warm(self, seed: int, test: bool) -> None:
        settings, encoder, model = self.settings, self.encoder, self.code.model_class(self.settings)
        wanted = {"data": ["train", "val"] if hasattr(settings, "epochs") else ["val"]}
        if test:
            wanted.setdefault("test_data" if settings.test_data else "data", []).append("test")
        _ = encoder.logit_scale
        for key, splits in wanted.items():
            dataset = self.dataset(key)
            attrs, objs = settings.words(dataset.attrs), settings.words(dataset.objs)
            for words in (attrs, objs):
                primitive_features(encoder, words)
            if model.reads_frozen_pairs:
                for _features in encoder.text_groups([pair_prompts(attr, objs) for attr in attrs]):
                    pass
            for split in splits:
                model.reader(encoder, dataset.paths(split))
