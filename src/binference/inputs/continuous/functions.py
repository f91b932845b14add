"""The two ways in which a user's function can describe the objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from binference._checks import as_count, as_float
from binference._types import Array
from binference.bins import Bins
from binference.inputs.continuous.cubature import Integrand
from binference.inputs.objects import align, per_object


def elementwise(
    f: Callable[..., Any], log: bool, args: tuple[Any, ...], ids: Array | None, exact: Array | None
) -> tuple[Integrand, Array]:
    """Wrap ``f(z, *args)``, and tell which objects have an argument or exact value missing."""
    columns = [_own(align(arg, ids, "args"), f"args[{i}]") for i, arg in enumerate(args)]
    lengths = {len(a) for a in (*columns, exact) if a is not None and a.ndim}
    if len(lengths) > 1:
        raise ValueError(
            f"args and exact have the lengths {sorted(lengths)}. Give each an entry per object."
        )
    n = lengths.pop() if lengths else 1
    incomplete = np.zeros(n, bool) if exact is None else np.isinf(exact).any(axis=1)
    for column in columns:
        incomplete |= np.isnan(column).any(axis=tuple(range(1, column.ndim)))
    return Integrand(partial(_by_element, f, log, columns), n, exact), np.asarray(incomplete)


def _by_element(
    f: Callable[..., Any], log: bool, columns: list[Array], z: Array, objects: Array
) -> Array:
    chosen = (column[objects] if column.ndim else column for column in columns)
    return _as_logs(f, log, z.shape[:2], z, *chosen)


def all_at_once(f: Callable[..., Any], log: bool, bins: Bins) -> Integrand:
    """Wrap ``f(z)``, which gives a row per object, or a value per object for a single z."""
    with np.errstate(all="ignore"):
        shape = np.shape(f(bins.centers[:1].copy()))
    n = shape[0] if shape else 1
    one_z = len(shape) == 1 and n > 1 and bins.ndim == 1
    return Integrand(partial(_for_all, f, log, n, one_z), n, shared=True)


def _for_all(f: Callable[..., Any], log: bool, n: int, one_z: bool, z: Array, _: Array) -> Array:
    points = z.reshape(-1, *z.shape[2:])
    if one_z:
        logs = _as_logs(f, log, (len(points), n), points[:, None])
    else:
        logs = _as_logs(f, log, (n, len(points)), points).T
    return logs.reshape(*z.shape[:2], n)


def exact_values(exact: Mapping[int, Any], ndim: int, ids: Array | None, missing: str) -> Array:
    """Return (N, ndim) values, NaN on the axes to integrate, from a dict of axis to values."""
    n = np.size(next(iter(exact.values())))
    table = np.full((n, ndim), np.nan)
    for axis, given in exact.items():
        if as_count(axis, "An axis of exact", 0) >= ndim:
            raise ValueError(f"exact names axis {axis}, but the bins have axes 0 to {ndim - 1}.")
        values = per_object(given, f"exact[{axis}]", ids, (n,))
        # An infinite value lies in no bin, which gives an empty row.
        table[:, axis] = np.where(np.isnan(values) & (missing == "error"), np.inf, values)
    return table


def _own(values: Any, name: str) -> Array:
    """Copy an argument. Integers stay integers, since they may serve as indices."""
    floats = as_float(values, name)
    whole = np.asarray(values).dtype.kind in "iub" and not np.isnan(floats).any()
    return np.array(values) if whole else floats.copy()


def _as_logs(f: Callable[..., Any], log: bool, shape: tuple[int, ...], *arguments: Array) -> Array:
    """Call a user's function, check what it returns, and give the logs in `shape`."""
    values = np.asarray(f(*arguments), float)
    if values.shape != shape and values.shape not in ((), shape[-1:]):
        raise ValueError(
            f"f returned shape {values.shape} for z of shape {arguments[0].shape}, where {shape} "
            "was expected. See from_density for the two ways to write f."
        )
    if not log and np.any(values < 0):
        if np.nanmin(values) < -1e-12 * max(1.0, np.nanmax(values)):
            raise ValueError(f"f returned {np.nanmin(values):.6g}. For logs, pass log=True.")
        values = np.maximum(values, 0.0)
    return np.broadcast_to(values if log else np.log(values), shape)
