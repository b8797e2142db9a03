"""Settings from a TOML file."""

import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from vendor_kit.errors import InsituError
from vendor_kit.records import Record, describe_invalid

_Settings = TypeVar("_Settings", bound=Record)


def read_settings(path: Path, kind: type[_Settings]) -> _Settings:
    try:
        return kind.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise InsituError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InsituError(f"{path} is not valid TOML: {error}.", "Correct that line.") from error
    except ValidationError as error:
        raise InsituError(
            f"{path}: {describe_invalid(error)}.",
            "Correct or remove that setting; the example in configs/ lists them all.",
        ) from error
