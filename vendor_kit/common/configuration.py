"""Settings from a TOML file."""

import re
import tomllib
from pathlib import Path

from pydantic import ValidationError

from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import read_small
from vendor_kit.common.records import Record, describe_invalid

MAX_SETTINGS_BYTES = 1 << 20

# The parser's memory grows with the square of a key's parts.
_DEEP_KEY = re.compile(
    r"""^[ \t[]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){16}""",
    re.MULTILINE,
)


def read_settings[Settings: Record](path: Path, kind: type[Settings]) -> Settings:
    """The settings in a TOML file, or an error that names the line or key at fault."""
    try:
        text = read_small(path, MAX_SETTINGS_BYTES).decode("utf-8-sig")
        if _DEEP_KEY.search(text):
            raise RecursionError
        return kind.model_validate(tomllib.loads(text))
    except UnicodeDecodeError as error:
        raise InsituError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InsituError(f"{path} is not valid TOML: {error}.", _mend(text, error)) from error
    except RecursionError as error:
        raise InsituError(f"{path} is nested too deeply.", "Start again from configs/.") from error
    except ValidationError as error:
        raise InsituError(
            f"{path}: {describe_invalid(error)}.",
            "Correct or remove that setting; the example in configs/ lists them all.",
        ) from error
    except ValueError as error:
        raise InsituError(f"{path} has a number that is too long.", "Correct it.") from error


def _mend(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Quote the line with escapes: a no-break space or a curly quote looks right on the screen."""
    place = re.search(r"at line (\d+)", str(error))
    if place is None:
        return "Close the last quote or bracket, and give every setting a value."
    line = text.split("\n")[int(place[1]) - 1]
    return f"Correct that line, which reads {line[:200]!a}."
