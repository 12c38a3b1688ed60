"""Which name a user meant."""

from collections.abc import Iterable
from difflib import get_close_matches

_LONGEST_SHOWN = 80


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


def _folded(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def meant(word: str, names: Iterable[str]) -> str | None:
    """The name that the word most resembles, if it looks like a slip of the hand."""
    by_folded = {_folded(name): name for name in sorted(names)}
    folded = _folded(shorten(word))
    if close := get_close_matches(folded, by_folded, n=1, cutoff=0.8):
        return by_folded[close[0]]
    # Swapped letters take a short word below the cutoff.
    return next((name for each, name in by_folded.items() if sorted(each) == sorted(folded)), None)


def hint(word: str, names: Iterable[str]) -> str:
    """The end of a message about a word that is none of the names."""
    choices = sorted(names)
    name = meant(word, choices)
    return f"did you mean {name}?" if name else f"the choices are {', '.join(choices)}"
