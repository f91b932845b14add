"""The model's density as a JAX function, for BlackJAX and NumPyro."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from binference._optional import require
from binference._types import Array
from binference.model import PopulationModel
from binference.results.external import require_model


def jax_log_density(model: PopulationModel) -> Callable[[Any], Any]:
    """Return ``model.log_density_unconstrained`` as a function that JAX can trace.

    It calls back into the model's own value and gradient, so it works under ``jit``, ``vmap``,
    ``grad`` and ``jvp``, but has no second derivatives. Under ``vmap`` all chains share one pass
    over the rows. JAX must be in 64-bit mode. `from_unconstrained` makes a result of the draws.

    Examples
    --------
    >>> import jax
    >>> from binference import Dirichlet, Likelihoods
    >>> jax.config.update("jax_enable_x64", True)
    >>> log_density = jax_log_density(PopulationModel(Likelihoods(np.eye(2)), Dirichlet(1)))
    >>> bool(abs(jax.jit(jax.grad(log_density))(np.zeros(1))[0]) < 1e-12)  # at the mode
    True
    """
    jax = require("jax", "jax")
    require_model(model)
    ndim = model.ndim

    def call(x: Any, with_gradient: bool) -> Any:
        # A callback may run on a thread where 64-bit mode is off, so doubles cross as their bits.
        bits = jax.lax.bitcast_convert_type(x, np.uint32)
        shape = jax.ShapeDtypeStruct((*x.shape[:-1], 1 + ndim * with_gradient, 2), np.uint32)
        evaluate = partial(_evaluate, model, with_gradient)
        found = jax.pure_callback(evaluate, shape, bits, vmap_method="expand_dims")
        return jax.lax.bitcast_convert_type(found, np.float64)

    def derivative(points: Any, tangents: Any) -> Any:
        found = call(points[0], True)
        return found[..., 0], (found[..., 1:] * tangents[0]).sum(axis=-1)

    density = jax.custom_jvp(lambda x: call(x, False)[..., 0])
    density.defjvp(derivative)

    def log_density(x: Any) -> Any:
        _require_doubles(jax)
        x = jax.numpy.asarray(x, np.float64)
        if x.shape[-1:] != (ndim,):
            raise ValueError(f"x must have shape (..., {ndim}), not {x.shape}.")
        return density(x)

    return log_density


def _require_doubles(jax: Any) -> None:
    if not jax.config.jax_enable_x64:
        raise ValueError(
            "JAX is in 32-bit mode, where the rounding of a log density summed over many objects "
            'distorts the posterior. First call jax.config.update("jax_enable_x64", True).'
        )


def _evaluate(model: PopulationModel, with_gradient: bool, bits: Any) -> Array:
    """Return the bits of the log density and its gradient. A callback must not raise on NaN."""
    x = np.ascontiguousarray(bits).view(np.float64)[..., 0]
    finite = np.isfinite(x).all(axis=-1, keepdims=True)
    x = np.where(finite, x, 0.0)
    if with_gradient:
        logs, gradient = model.log_density_unconstrained_and_grad(x)
    else:
        logs, gradient = model.log_density_unconstrained(x), x[..., :0]
    parts = np.where(finite, logs[..., None], -np.inf), np.where(finite, gradient, 0.0)
    return np.concatenate(parts, axis=-1)[..., None].view(np.uint32)
