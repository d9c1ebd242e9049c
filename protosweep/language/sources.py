"""Text that no LLM wrote: the controls of LGPro's Table 7."""

import random
import string
from typing import Any

from protosweep.errors import InputError


def random_descriptors(name: str, count: int, seed: int) -> list[str]:
    """The name followed by meaningless words, in the manner of WaffleCLIP."""
    draw = random.Random(seed)

    def word() -> str:
        return "".join(draw.choices(string.ascii_lowercase, k=5))

    return [f"{name}, which has {word()} {word()}" for _ in range(count)]


def hypernyms(name: str, count: int) -> list[str]:
    """The name with each broader WordNet term, nearest first. A word with none keeps its name alone."""
    try:
        from nltk.corpus import wordnet

        words = [name.replace(" ", "_"), *reversed(name.split())]
        senses: list[Any] = next((found for word in words if (found := wordnet.synsets(word))), [])
    except (ImportError, LookupError):
        raise InputError(
            "'text_source: wordnet' needs the 'wordnet' extra, and then: python -m nltk.downloader wordnet"
        ) from None
    terms: list[str] = []
    while senses and len(terms) < count:
        # Adjectives have no hypernyms: the attribute that they measure and their head terms serve.
        broader = [sense.hypernyms() or sense.attributes() + sense.similar_tos() for sense in senses]
        fresh = {one.lemma_names()[0].replace("_", " "): one for group in broader for one in sorted(group)}
        senses = [sense for term, sense in fresh.items() if term not in terms]
        terms += [term for term in fresh if term not in terms]
    return [f"{name}, a kind of {term}" for term in terms[:count]] or [name]


def deranged(groups: list[list[str]], seed: int) -> list[list[str]]:
    """The groups moved so that none stays in its place."""
    order = random.Random(seed).sample(range(len(groups)), len(groups))
    donor = dict(zip(order, order[1:] + order[:1], strict=True))
    return [groups[donor[index]] for index in range(len(groups))]
