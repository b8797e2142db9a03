"""Decide a row's label from its own words and from what the caller said."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agent.labels.formats.claims import NO_LABEL
from agent.labels.formats.layout import Layout, layout_of
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.sheet import shown
from vendor_kit.tables.words import LABEL_NAMES, is_judgement, label_of, word_key

_LONGEST_WORD = 64
# Outside a column of labels, these describe a ticket or a signer, and not the file.
_INCIDENTAL = ("unknown", "pending", "undefined")


def is_event_word(word: str) -> bool:
    """May this tell what a tool did? "Allowed" is an event, where "allow" is somebody's rule."""
    return word.lower() in ("allowed", "blocked", "trusted")


@dataclass(frozen=True)
class Labelling:
    """How to read an export: --as, --map (keyed by `word_key`), --label-column, --hash-column."""

    default: int | None = None
    words: Mapping[str, int] = field(default_factory=dict)
    column: str | None = None
    hash_column: str | None = None

    def layout(self, header: Iterable[str]) -> Layout:
        """Tell which of these fields holds what."""
        return layout_of(tuple(header), self.column, self.hash_column)

    def label_of(self, word: str) -> int | None:
        """Give the label that a word means, after --map."""
        return label_of(word, self.words)

    def decide(self, words: Iterable[str], hints: Iterable[str] = ()) -> int | str:
        """Give the label, or the reason why there is none.

        `words` were written as labels. `hints` are other text that may hold a judgement: they
        never give a label, but they keep --as from overruling what the row says.
        """
        label = None
        for word in filter(None, words):
            said = self.label_of(word)
            if objection := self._objection(word, said):
                return objection
            if label not in (None, said):
                return "it says both benign and malicious"
            label = said
        if label is not None:
            return label
        if self.default is None:
            return NO_LABEL
        for hint in filter(self.is_telling, hints):
            if objection := self._objection(hint, self.label_of(hint)):
                return objection
        return self.default

    def knows(self, text: str) -> bool:
        """Is this a word of judgement, decided or not, or one that --map names?"""
        return len(text) <= _LONGEST_WORD and (is_judgement(text) or word_key(text) in self.words)

    def is_telling(self, text: str, in_event: bool = True) -> bool:
        """Is this a judgement of the file? `in_event`: its field may tell what a tool did."""
        if not self.knows(text):
            return False
        is_aside = word_key(text) in _INCIDENTAL or (in_event and is_event_word(text))
        return word_key(text) in self.words or not is_aside

    def _objection(self, word: str, said: int | None) -> str | None:
        if said is None:
            return f"{shown(word)} is neither benign nor malicious; --map can say which"
        if self.default not in (None, said):
            return f"{shown(word)} contradicts --as {LABEL_NAMES[1 - said]}"
        return None


def parse_mapping(pairs: Iterable[str]) -> dict[str, int]:
    """Read the WORD=LABEL pairs of --map."""
    words: dict[str, int] = {}
    for pair in pairs:
        word, _, name = pair.rpartition("=")
        label = label_of(name)
        if not word_key(word) or label is None:
            raise InsituError(
                f"--map {shown(pair)} is not a word and its label.",
                "Write it as --map PUA=malicious, or --map PUA=benign.",
            )
        if words.setdefault(word_key(word), label) != label:
            raise InsituError(f"--map gives {shown(word)} both labels.", "Choose one.")
    return words
