"""Inputs with known answers, to prove that this host computes what the vendor's did."""

import base64
from collections.abc import Callable

import numpy as np

from vendor_kit.common.arrays import Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record
from vendor_kit.features.columns import COLUMNS
from vendor_kit.features.result import Extraction
from vendor_kit.model.forests import Model

Extract = Callable[[bytes], Extraction]
_REMEDY = "Install the insitu release that the vendor names for this kit, with its own libraries."


class FileProbe(Record):
    """A synthetic file, and the vector that it must give."""

    content: str  # a harmless synthetic PE file, in base64
    vector: tuple[float, ...]  # all of the extractor's columns


class ScoreProbe(Record):
    """A vector, and the raw score that the base must give it."""

    vector: tuple[float, ...]  # the kit's columns
    margin: float


class Probes(Record):
    """Known answers that every host must reproduce."""

    files: tuple[FileProbe, ...]
    scores: tuple[ScoreProbe, ...]

    @classmethod
    def of(cls, base: Model, rows: Vectors, files: dict[bytes, Vectors]) -> Probes:
        """Record the answers on the vendor's machine."""
        return cls(
            files=tuple(
                FileProbe(content=base64.b64encode(content).decode(), vector=vector.tolist())
                for content, vector in files.items()
            ),
            scores=tuple(
                ScoreProbe(vector=vector.tolist(), margin=margin)
                for vector, margin in zip(rows, base.margins(rows), strict=True)
            ),
        )

    def check(self, base: Model, extract: Extract) -> None:
        """Raise if this host computes other answers."""
        for probe in self.files:
            result = extract(base64.b64decode(probe.content))
            if result.vector is None:
                raise InsituError(f"A probe file could not be parsed: {result.error}.", _REMEDY)
            if len(wrong := np.flatnonzero(~np.isclose(result.vector, probe.vector, 1e-5, 1e-7))):
                raise InsituError(
                    f"This host extracts another {COLUMNS[wrong[0]]} from a probe file than the"
                    " vendor's did.",
                    _REMEDY,
                )
        margins = base.margins(np.array([probe.vector for probe in self.scores], np.float32))
        if not np.allclose(margins, [probe.margin for probe in self.scores], 0, 1e-9):
            raise InsituError("This host scores the probes unlike the vendor's.", _REMEDY)
