"""Running the user's own code: files of rules, and plug-ins."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from graphq.errors import CheckError, GraphqError, InputError
from graphq.files import read_bytes
from graphq.plugins import ENTRY_POINT_GROUP
from graphq.rewrite import Rewrite, Rule

_MODULE_PREFIX = "_graphq_rules_"


def read_rules(paths: Sequence[str]) -> list[Rule]:
    """The rules that the files name at top level, alone or in a list or a `Rewrite`, in their order."""
    found: list[object] = []
    for number, path in enumerate(paths):
        for item in vars(_execute(path, f"{_MODULE_PREFIX}{number}")).values():
            group = item.rules if isinstance(item, Rewrite) else item
            found += group if isinstance(group, list | tuple) else [group]
    return list(dict.fromkeys(item for item in found if isinstance(item, Rule)))


@contextmanager
def blaming_user_code() -> Iterator[None]:
    """An exception from a file of rules or a plug-in becomes one message with the line that raised it."""
    try:
        yield
    except CheckError:
        raise
    except Exception as error:
        if (place := _last_user_line(error)) is None:
            raise
        cause = str(error) if isinstance(error, GraphqError) else f"{type(error).__name__}: {error}"
        message = [f"{place}: {cause}", *getattr(error, "__notes__", [])]
        raise InputError("\n".join(message)) from error


def _last_user_line(error: BaseException) -> str | None:
    """The user's code is a file of rules, a plug-in, or wherever else a rule's function lies."""
    theirs = {entry.module.partition(".")[0] for entry in entry_points(group=ENTRY_POINT_GROUP)}
    place, caller = None, ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if package.startswith(_MODULE_PREFIX) or (caller == Rule.__module__ and package != "graphq"):
            theirs.add(package)
        if package in theirs:
            place = f"{frame.f_code.co_filename}:{line}"
        caller = module
    return place


def _execute(path: str, name: str) -> ModuleType:
    """Run a file of rules.

    Like a script, the file may import its neighbours. Unlike an import, this leaves no cache beside it.
    """
    source = read_bytes(path)
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise InputError(f"{path}:{line}: not valid Python: {getattr(error, 'msg', error)}") from error
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    sys.path.append(str(Path(path).absolute().parent))
    exec(code, vars(module))
    return module
