"""The container of saved files: a ZIP of one JSON header and NumPy arrays, without pickle.

The layout is a permanent promise, set out in docs/storage.md. In the header, a value that JSON
lacks is an object with the single key "$<type>". Nothing in a file names code to import.
"""

from __future__ import annotations

import datetime
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial
from importlib import import_module
from typing import IO, Any, TypeAlias

import numpy as np

from binference._types import Array

Path: TypeAlias = "str | os.PathLike[str]"

FORMAT = "binference"
VERSION = 1
HEADER = "header.json"
_AS_TEXT = (("decimal", "Decimal"), ("uuid", "UUID"))  # their modules are slow to import


def write(path: Path, kind: str, content: Any) -> None:
    """Save `content` at exactly `path`, which holds the old file until the new one is whole.

    `content` is made of dicts, lists, tuples, None, numbers, text, bytes, dates, times and
    NumPy arrays. NumPy's real numbers and text come back as Python's.
    """
    import json
    import zipfile

    arrays: dict[str, Array] = {}
    header = {"format": FORMAT, "version": VERSION, "kind": kind}
    text = json.dumps(header | {"content": _encode(content, "", arrays)}, allow_nan=False)

    def fill(file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(HEADER), text)
            for name, array in arrays.items():
                with archive.open(name + ".npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

    _replace(path, fill)


def read(path: Path, kinds: Collection[str]) -> tuple[str, Any]:
    """Return the kind and the content of a saved file, which must be of one of `kinds`."""
    import json
    import zipfile

    @cache
    def member(name: str) -> Array:
        with archive.open(name + ".npy") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            header = json.loads(archive.read(HEADER)) if HEADER in archive.namelist() else None
            problem = _problem(header, kinds)
            if header is not None and not problem:
                return header["kind"], _decode(header["content"], member)
        except Exception as error:  # zipfile, json and NumPy have a dozen ways to say "damaged"
            raise damaged(path, error) from error
    raise ValueError(f"{os.fspath(path)!r} {problem}")


def damaged(path: Path, cause: Exception) -> ValueError:
    """Return the error for a file that cannot be made sense of."""
    return ValueError(
        f"{os.fspath(path)!r} is truncated, damaged or not a file saved by binference "
        f"({type(cause).__name__}: {cause}). Copy it or save it again."
    )


def storable(value: Any) -> Any:
    """Return `value` with its text in place of each part that `write` cannot store."""
    if isinstance(value, np.ndarray):
        plain = value.dtype != object or _simple(value.flat)
        return value if plain else np.frompyfunc(storable, 1, 1)(value)
    if isinstance(value, Mapping):
        return {storable(key): storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(storable, value))
    try:
        _encode_scalar(value)
    except TypeError:
        return str(value)
    return value


def _simple(items: Iterable[Any]) -> bool:
    """Say quickly whether `items`, which may be millions of ids, are JSON as they stand."""
    return set(map(type, items)) <= {str, int}


def _problem(header: Any, kinds: Collection[str]) -> str:
    """Say why a file with this header cannot be read, or nothing if it can."""
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        return "is not a file saved by binference. Pass one written by a result's save()."
    if header["version"] > VERSION:
        return (
            f"has format version {header['version']}, but this binference reads up to version "
            f"{VERSION}. Upgrade binference."
        )
    if header["kind"] not in kinds:
        return (
            f"holds a {header['kind']!r}, not a {' or '.join(map(repr, kinds))}. "
            "binference.load reads every kind of result that this version knows."
        )
    return ""


def _replace(path: Path, fill: Callable[[IO[bytes]], None]) -> None:
    """Fill a new file beside `path`, and move it there in one step."""
    import shutil
    from contextlib import suppress

    target = os.path.realpath(path)  # a link keeps pointing to the file
    draft = os.path.join(os.path.dirname(target), f".binference-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)  # a private file stays private
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:  # name the caller's file, not the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.remove(draft)


def _encode(value: Any, place: str, arrays: dict[str, Array]) -> Any:
    """Return `value` as JSON, moving its arrays to `arrays` under the name of their `place`."""

    def part(key: Any, item: Any) -> Any:
        return _encode(item, f"{place}/{key}" if place else str(key), arrays)

    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"$objects": [value.shape, part("items", value.ravel().tolist())]}
        arrays[place] = value
        return {"$array": place}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and key.isascii() and key.isidentifier() for key in value):
            return {key: part(key, item) for key, item in value.items()}
        return {"$dict": [part(n, list(pair)) for n, pair in enumerate(value.items())]}
    if isinstance(value, list | tuple):
        items = value if _simple(value) else [part(n, item) for n, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    return _encode_scalar(value)


def _encode_scalar(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"$time64": [value.dtype.str.lstrip("<>"), int(value.astype(np.int64))]}
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else {"$float": str(float(value))}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    if isinstance(value, datetime.timedelta):
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    for cls in (datetime.datetime, datetime.date, datetime.time):
        if isinstance(value, cls) and value == value:  # pandas' missing time is a datetime
            return {"$" + cls.__name__: cls.isoformat(value)}  # type: ignore[arg-type]
    for module, name in _AS_TEXT:
        if (type(value).__module__, type(value).__name__) == (module, name):
            return {"$" + name.lower(): str(value)}
    raise TypeError(f"A {type(value).__name__} cannot be saved.")


def _decode(value: Any, member: Callable[[str], Array]) -> Any:
    if isinstance(value, list):
        return value if _simple(value) else [_decode(item, member) for item in value]
    if not isinstance(value, dict):
        return value
    parts = {key: _decode(item, member) for key, item in value.items()}
    tag = next(iter(parts), "")
    if not tag.startswith("$"):
        return parts
    return (member if tag == "$array" else _READERS[tag])(parts[tag])


def _from_text(module: str, name: str, text: str) -> Any:
    return getattr(import_module(module), name)(text)


_READERS: dict[str, Callable[[Any], Any]] = {
    "$objects": lambda pair: np.fromiter(pair[1], object).reshape(pair[0]),
    "$dict": dict,
    "$tuple": tuple,
    "$float": float,
    "$bytes": bytes.fromhex,
    "$time64": lambda pair: np.int64(pair[1]).astype(pair[0]),
    "$timedelta": lambda parts: datetime.timedelta(*parts),
    "$datetime": datetime.datetime.fromisoformat,
    "$date": datetime.date.fromisoformat,
    "$time": datetime.time.fromisoformat,
    **{"$" + name.lower(): partial(_from_text, module, name) for module, name in _AS_TEXT},
}
