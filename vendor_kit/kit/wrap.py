"""Prove that a kit scores rows as the vendor's own LightGBM model does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from vendor_kit.common.arrays import Floats, Vectors
from vendor_kit.common.errors import InsituError
from vendor_kit.kit.model_file import ModelFile
from vendor_kit.kit.plan import wrapped_columns
from vendor_kit.model.forests import Forest, Model
from vendor_kit.model.scoring import sigmoid
from vendor_kit.tables.read import read_batches, select_columns, shared_columns, unrounded_rows
from vendor_kit.tables.sheet import shown
from vendor_kit.tables.table import Table

_TOLERANCE = 1e-9
_MADE_UP_ROWS = 500
# Rounding to float32 may move this share of rows by more than this much of a score.
_MOST_MOVED, _MOVED = 0.001, 0.01


class Comparison:
    """LightGBM's scores for the vendor's file, beside ours for the kit's form of it."""

    def __init__(self, model: ModelFile) -> None:
        import lightgbm

        try:
            self._theirs = lightgbm.Booster(model_str=model.text)
        except (lightgbm.basic.LightGBMError, ValueError) as error:
            raise InsituError(
                f"LightGBM cannot load the model: {error}", "Save it again with save_model()."
            ) from error
        self._ours = Model(model.booster.names, (Forest((model.booster,)),))
        self._booster, self._categories = model.booster, model.categories

    def check(self, vectors: Vectors) -> None:
        """Refuse if any score differs."""
        gaps = self._gaps(vectors)
        if wrong := int((~(gaps <= _TOLERANCE)).sum()):
            raise InsituError(
                f"insitu scores {wrong:,} of {len(gaps):,} rows unlike LightGBM, by up to"
                f" {gaps.max():.2g}, so a kit would not give this model's verdicts.",
                "Build without --model, or train with LightGBM's default kind of trees."
                " Please report the model's parameters.",
            )

    def checked(self, tables: Iterable[Table]) -> Iterator[Table]:
        """Give out each batch only once LightGBM has scored it as we do."""
        columns = None
        for table in tables:
            columns = columns or wrapped_columns(self._booster, table.columns)
            self.check(select_columns(table, columns))
            yield table

    def check_table(self, path: Path, values: Floats) -> None:
        """Refuse values, as the table stores them, that the kit would read as others."""
        names = self._ours.columns
        for column, known in self._categories.items():
            cells = values[:, column]
            if np.isin(cells, known).mean() < 0.5 and np.isin(cells, range(-1, len(known))).all():
                raise InsituError(
                    f"Most values of {shown(names[column])} in {path} are not among the model's"
                    f" pandas categories, such as {known[-1]}.",
                    "Give the column's values, not their codes.",
                )
        rounded = values.astype(np.float32)
        self.check(rounded)
        if (moved := self._gaps(values) > _MOVED).sum() > max(1, _MOST_MOVED * len(values)):
            nodes = self._ours.nodes
            splits = np.flatnonzero((nodes.column >= 0) & (nodes.category_words == 0))
            columns, cuts = nodes.column[splits], nodes.value[splits]
            before, after = (rows[moved][:100, columns] > cuts for rows in (values, rounded))
            worst = np.bincount(columns, (before != after).sum(axis=0), len(names)).argmax()
            raise InsituError(
                f"A kit holds values as float32, which changes the model's score for"
                f" {moved.sum():,} of the first {len(values):,} rows of {path}, mostly through"
                f" {shown(names[worst])}.",
                "Train the model on the table's values as float32.",
            )

    def made_up_rows(self) -> Vectors:
        """Rows whose values lie on and beside the model's own cuts and categories."""
        nodes, rng = self._ours.nodes, np.random.default_rng(0)
        rows = np.zeros((_MADE_UP_ROWS, len(self._ours.columns)), np.float32)
        for column in np.unique(nodes.column[nodes.column >= 0]).tolist():
            own = nodes.column == column
            if words := nodes.category_words[own].max():
                values = np.array(self._categories.get(column) or range(32 * words))
            else:
                cuts = nodes.value[own].clip(-1e38, 1e38)
                values = np.concatenate([cuts - 1e-3, cuts + 1e-3, np.floor(cuts), np.ceil(cuts)])
            rows[:, column] = rng.choice(values, len(rows))
        return rows

    def _gaps(self, values: Vectors | Floats) -> Floats:
        coded = values.copy() if self._categories else values
        for column, known in self._categories.items():
            # As LightGBM does for a pandas frame: a value that it never met is missing.
            codes = {float(value): code for code, value in enumerate(known)}
            coded[:, column] = [codes.get(cell, np.nan) for cell in values[:, column].tolist()]
        ours = sigmoid(self._ours.margins(values.astype(np.float32, copy=False)))
        gaps: Floats = np.abs(np.asarray(self._theirs.predict(coded)) - ours)
        return gaps


def check_model(model: ModelFile) -> None:
    """For a kit without rows."""
    comparison = Comparison(model)
    comparison.check(comparison.made_up_rows())


def checked_rows(
    model: ModelFile, paths: Sequence[Path], note: Callable[[str], None]
) -> Iterator[Table]:
    """The tables' rows, for as long as LightGBM scores them as we do."""
    comparison, shared = Comparison(model), shared_columns(paths, note)
    columns = wrapped_columns(model.booster, shared.names)
    for path in paths:
        if len(values := unrounded_rows(path, columns)):
            comparison.check_table(path, values)
    return comparison.checked(read_batches(paths, columns=shared.only))
