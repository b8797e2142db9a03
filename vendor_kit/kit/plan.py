"""The vendor's choices for a kit, and the recipe that follows from them and the rows."""

import re
from collections.abc import Sequence

from pydantic import Field

from vendor_kit.attacks.control import BINARY_RULES, PE_RULES, UNKNOWN_RULES
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import Record
from vendor_kit.features.columns import CATEGORICAL, COLUMNS
from vendor_kit.gate.checks import Tolerances
from vendor_kit.model.guarantee import ControlRules
from vendor_kit.model.rows import Rows
from vendor_kit.model.trees import Booster
from vendor_kit.training.evasions import ATTACKED_ROWS
from vendor_kit.training.settings import Hardening, Learner, Recipe

_WIDE_COLUMNS = 1500
_WIDE_LEARNER = Learner(
    trees=500,
    leaves=16,
    rate=0.17,
    rows_per_leaf=100,
    column_share=0.12,
    bins=63,
    l2=10,
    shortlist=450,
)
_BINARY_LEARNER = Learner(leaves=31)


class BuildSettings(Record):
    """The file behind `build --config`. What it leaves out is chosen from the rows."""

    lineage: str | None = Field(None, pattern=r"^[\w.-]{1,64}$")
    categorical: tuple[str, ...] | None = None
    control: ControlRules | None = None
    learner: Learner | None = None
    hardening: Hardening | None = None
    margins: Tolerances | None = None
    # That hardening may cost, beyond one plain forest at the same false-positive rate.
    extra_missed: float = Field(0.01, ge=0, lt=0.5)
    attacked: int = Field(ATTACKED_ROWS, ge=1, le=10_000)  # holdout malware, to measure evasion on


def scans_files(columns: Sequence[str]) -> bool:
    """Whether the extractor gives every one of these columns."""
    return set(columns) <= set(COLUMNS)


def wrapped_columns(booster: Booster, table: Sequence[str] | None) -> tuple[str, ...]:
    """The columns that a wrapped model takes, in its order."""
    offered = COLUMNS if table is None or set(table) == set(COLUMNS) else tuple(table)
    source = "the extractor" if table is None else "the table"
    if all(re.fullmatch(r"Column_\d+", name) for name in booster.names):
        if len(booster.names) != len(offered):
            raise InsituError(
                f"The model takes {len(booster.names)} unnamed columns; {source} has"
                f" {len(offered)}.",
                "Give a table with its columns in its order, or a model with named columns.",
            )
        return offered
    names = tuple(name.lower() for name in booster.names)
    if table is None:
        return names
    # LightGBM writes a space in a name as an underscore.
    known = {name.replace(" ", "_"): name for name in offered}
    if missing := [name for name in names if name not in known]:
        raise InsituError(
            f"The model takes {len(missing)} columns that {source} lacks, such as {missing[0]}.",
            "Give a table with the columns that the model was trained on.",
        )
    return tuple(known[name] for name in names)


def make_recipe(
    columns: tuple[str, ...],
    training: Rows | None,
    fpr: float,
    settings: BuildSettings,
    *,
    on_top_of_base: bool = False,
) -> Recipe:
    """The vendor's settings, with defaults for what they leave open."""
    categorical = settings.categorical
    if categorical is None:
        categorical = tuple(name for name in CATEGORICAL if name in columns)
    elif unknown := set(categorical) - set(columns):
        raise InsituError(
            f"The categorical column {min(unknown)} is not in the table.",
            "Name it as the table does, in lower case.",
        )
    control = _control(columns, training, settings.control)
    learner = _BINARY_LEARNER if control is BINARY_RULES else Learner()
    hardening = settings.hardening or Hardening()
    if on_top_of_base and "base_share" not in hardening.model_fields_set:
        hardening = hardening.model_copy(update={"base_share": 1.0})
    return Recipe(
        columns=columns,
        categorical=categorical,
        control=control,
        learner=settings.learner or (_WIDE_LEARNER if len(columns) > _WIDE_COLUMNS else learner),
        hardening=hardening,
        on_top_of_base=on_top_of_base,
        target_fpr=fpr,
        margins=settings.margins or Tolerances(),
    )


def _control(columns: Sequence[str], rows: Rows | None, given: ControlRules | None) -> ControlRules:
    if given:
        for pattern in (*given.free, *given.grow):
            if not ControlRules(free=(pattern,)).over(columns).free.any():
                raise InsituError(
                    f"The control pattern {pattern} matches no column.",
                    "Correct or remove it; column names are in lower case.",
                )
        return given
    if scans_files(columns):
        return PE_RULES
    if rows and all(((batch == 0) | (batch == 1)).all() for batch in rows.batches()):
        return BINARY_RULES
    return UNKNOWN_RULES
