"""Any text as LaTeX that pdflatex can print, and how wide it is."""

import re
import unicodedata

GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
SPECIAL = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστφχψω", GREEK.split(), strict=True)},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "Δ": r"$\Delta$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "–": "--",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "△": r"$\bigtriangleup$",
    "▽": r"$\bigtriangledown$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
PLAIN_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c"
LONGEST_UNBROKEN = 8


def _character(character: str) -> str:
    """pdflatex stops at a character that its fonts lack, so such a one is shown by its number."""
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_latin = letter.isascii() and ord(character) < 0x180 and set(accents) <= set(PLAIN_ACCENTS)
    if character in SPECIAL:
        return SPECIAL[character]
    return (
        character if (is_latin and character.isprintable()) or character in "ßøØæÆłŁçÇ" else f"U+{ord(character):04X}"
    )


def latex_text(text: str, unbroken: int = 24) -> str:
    """A word longer than `unbroken` characters may be broken across lines."""
    words = []
    for word in re.sub(r"(?<!\S)'", "`", unicodedata.normalize("NFC", text)).split():  # an opening quote
        characters = list(map(_character, word))
        size = LONGEST_UNBROKEN if word.isascii() else 1
        if len(word) <= unbroken and size > 1:
            size = len(word)
        pieces = ["".join(characters[start : start + size]) for start in range(0, len(word), size)]
        words.append(r"\allowbreak{}".join(pieces) if len("".join(pieces)) > unbroken else "".join(pieces))
    return " ".join(words)


def ems(text: str) -> float:
    """No less than the text's width."""

    def width(character: str) -> float:
        if character in " .,[]()il":
            return 0.34
        if character.isdigit():
            return 0.55
        if character.islower() and character.isascii() and character not in "mw":
            return 0.58
        if character in "±†‡" or (character.isupper() and character.isascii() and character not in "MW"):
            return 0.85
        return 5.0 if _character(character).startswith("U+") else 1.0

    return sum(map(width, text))
