"""The kinds of result that a file can hold."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Self

from binference import _archive
from binference._archive import Path

# A file names a key, and only this table says which class that is. The classes lie in higher
# layers, or inherit from this package, so they are imported when they are needed.
_CLASSES = {
    "posterior": ("binference.results.posterior", "PopulationResult"),
    "cut posterior": ("binference.samplers.cut", "CutResult"),
    "independent posterior": ("binference.results.independent", "IndependentResult"),
    "bootstrap": ("binference.results.independent", "BootstrapResult"),
    "pooled posterior": ("binference.results.pooled", "PooledResult"),
    "point estimate": ("binference.results.point", "PointEstimate"),
    "mixture": ("binference.mixtures.result", "MixtureResult"),
}


class Stored:
    """A result that can be saved. A subclass says how to turn it into plain data, and back."""

    def save(self, path: Path) -> None:
        """Write everything but the likelihood rows to a ``.npz`` file at exactly `path`.

        The file holds no pickle, and replaces an older one only once it is complete.

        Examples
        --------
        >>> import binference, pathlib, tempfile
        >>> result = binference.infer([[1, 0], [1, 1], [0, 1]], method="map")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.save(path := pathlib.Path(folder, "fit.npz"))
        ...     binference.load(path).rho.round(3)
        array([0.5, 0.5])
        """
        _archive.write(path, kind_of(self), self._content())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a result of this class that `save` wrote: see `binference.load`."""
        result = load(path)
        if not isinstance(result, cls):
            raise ValueError(
                f"{str(path)!r} holds a {type(result).__name__}, not a {cls.__name__}. "
                "binference.load reads every kind of result."
            )
        return result

    def _content(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _restored(cls, content: dict[str, Any]) -> Self:
        raise NotImplementedError


def register(kind: str, cls: type[Stored]) -> None:
    """Save results of a module-level class as `kind`, and let `load` read them."""
    _CLASSES[kind] = cls.__module__, cls.__name__


def kind_of(result: Stored) -> str:
    """Return what a file calls the class of `result`, or its nearest base."""
    kinds = {place: kind for kind, place in _CLASSES.items()}
    places = ((cls.__module__, cls.__name__) for cls in type(result).__mro__)
    return next(kinds[place] for place in places if place in kinds)


def class_of(kind: str) -> Any:
    """Return the class of a kind."""
    module, name = _CLASSES[kind]
    return getattr(import_module(module), name)


def load(path: Path) -> Any:
    """Read a result of any kind that its ``save`` wrote. No code is run from the file.

    Outputs that need the likelihood rows work once they are given back with ``attach``.

    Raises
    ------
    ValueError
        If the file is truncated, is not from binference, or is from a newer version of it.
    """
    kind, content = _archive.read(path, _CLASSES)
    try:
        return class_of(kind)._restored(content)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise _archive.damaged(path, error) from error
