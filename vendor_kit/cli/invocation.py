"""Commands that we suggest, spelled so that they run in the user's own shell."""

import os
import shlex
import shutil
import sys
from pathlib import Path


def command_line(program: str, *arguments: object) -> str:
    """`program` is `insitu` or `insitu-vendor`."""
    return shlex.join([*_launcher(program), *map(str, arguments)])


def _launcher(program: str) -> list[str]:
    script = Path(sys.argv[0]).absolute().with_name(program)
    # `uv run` puts our scripts on the PATH of this process, but not of the shell that ran it.
    if "UV_RUN_RECURSION_DEPTH" in os.environ:
        if Path.cwd().is_relative_to(Path(sys.prefix).parent):
            return ["uv", "run", program]
    elif (found := shutil.which(program)) and Path(found).resolve() == script.resolve():
        return [program]
    return [str(script) if script.is_file() else program]
