"""The default prompts. A spec's `prompts` replaces any of them by name."""

import re
from collections.abc import Mapping

LIST_RULES = "Give one a line, with nothing before or after the list."

PROMPTS = {
    "attr_list": (
        "Write {count} different sentences, each on how something that is '{name}' can look in a photograph. "
        "Vary the things, and cover surface, texture, colour, form, material and condition. " + LIST_RULES
    ),
    "obj_list": (
        "Write {count} different sentences, each on one way that '{name}' can look in a photograph. "
        "Vary the colour, form, material, size, texture and surroundings. " + LIST_RULES
    ),
    "attr_sample": "In one short sentence, say how something that is {name} looks in a photograph.",
    "obj_sample": "In one short sentence, say how {name} can look in a photograph.",
    "attr_lead": "something {name} with",
    "obj_lead": "{name} with",
    "pair_list": (
        "Write {count} different sentences of at most 20 words, each on how '{name}' can look in a photograph. "
        "Use the words '{name}' in each. " + LIST_RULES
    ),
    "pair_sample": "In one short sentence, say how {name} can look in a photograph.",
    "pair_lead": "{name} with",
    "discriminative_list": (
        "An image model confuses '{name}' with: {others}. Name {count} visible features that pictures of '{name}' "
        "have and those others lack. Each must fit after the words '{name} with', in at most six words. " + LIST_RULES
    ),
    "descriptive_list": (
        "Name {count} visible features of pictures of '{name}', such as parts, colours, textures and settings. "
        "Each must fit after the words '{name} with', in at most six words. " + LIST_RULES
    ),
    "discriminative_sample": "Name one visible feature that tells {name} from {others}, in a few words.",
    "descriptive_sample": "Name one visible feature of {name}, in a few words.",
    "concept_lead": "{name} with",
    "question_1": "In one sentence, how does {name} look?",
    "question_2": "In one sentence, by which visible signs would you recognise {name}?",
    "question_3": "In one sentence, what would a typical photograph of {name} show?",
    "question_4": "Write a one-sentence caption for a picture of {name}.",
    "question_5": "In one sentence, give the shape, colours and surroundings of {name}.",
}


def fill(template: str, values: Mapping[str, object]) -> str:
    """Replace {name} and its like in one pass. Other braces, and braces in the values, stay text."""
    return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), template)
