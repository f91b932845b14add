"""Time an existing sampler on a standard problem and print the result as one line of JSON.

    python peers.py nutpie photoz-broad --metric dense --warmup 300 --draws 500
    python peers.py numpyro survey --gradient  # the cost of one gradient only

Every peer runs its chains one after another in float64, on rows scaled to a maximum of one,
from a jittered EM estimate. Building the problem, that preparation and imports are not timed.
run.py calls this on one core and one thread, with each peer's best known settings.

Needs arviz-stats and, by peer: numpyro; pymc and nutpie.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from time import perf_counter
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.sparse import csr_array, csr_matrix
from workloads import PROBLEMS, make

CHAINS = 4
JITTER = 0.1
TREND_SD = 3.0


@dataclass(frozen=True)
class Target:
    """A posterior, with the coordinates in which gradient samplers are to explore it.

    "simplex" is the peer's own Dirichlet. "log-ratio" is the same prior with
    rho = softmax(basis @ x), which survives alpha << 1, where fractions underflow. "smooth" is a
    second-order random walk, rho = softmax(basis @ (scale * x)) with x standard normal and
    scale = (1, tau, ..., tau).
    """

    rows: np.ndarray | csr_array
    weights: np.ndarray | None
    efficiency: np.ndarray | None
    total: float
    alpha: float
    form: str
    basis: np.ndarray
    start: np.ndarray

    def jittered(self, rng: np.random.Generator) -> np.ndarray:
        """Fractions near the EM estimate."""
        rho = self.start * np.exp(rng.uniform(-JITTER, JITTER, self.start.size))
        return rho / rho.sum()

    def initial_values(self, rng: np.random.Generator) -> dict[str, Any]:
        """One chain's starting point, by parameter name."""
        rho = self.jittered(rng)
        if self.form == "simplex":
            return {"rho": rho}
        design = np.column_stack([self.basis, np.ones(rho.size)])
        x = np.linalg.solve(design, np.log(rho))[:-1]
        return {"x": x, "tau": 0.3} if self.form == "smooth" else {"x": x}


@dataclass(frozen=True)
class Run:
    """Draws of shape (chain, draw, K), and where the time went."""

    rho: np.ndarray
    compile_s: float
    warmup_s: float
    sampling_s: float
    divergences: int = 0
    gradients_per_draw: float = 0.0


def prepare(options: argparse.Namespace) -> Target:
    """Build the workload and put it in the form that suits the peers best."""
    smooth = options.workload == "smooth"
    problem = make(options.workload, options.n, options.catalogue)
    dense, weights, efficiency = problem.likelihood, problem.weights, problem.efficiency
    dense /= dense.max(axis=1, keepdims=True)
    dense[dense < options.flush] = 0.0
    rows = csr_array(dense) if options.sparse else np.asarray(dense, order=options.order)
    k, total = dense.shape[1], float(weights.sum())
    rho = np.full(k, 1 / k)
    for _ in range(0 if options.gradient else 100):
        rho = rho * (rows.T @ (weights / (rows @ rho))) + problem.alpha
        rho /= 1.0 if efficiency is None else efficiency
        rho /= rho.sum()
    basis = np.delete(np.eye(k), rho.argmax(), axis=1)
    if smooth:
        second = np.diff(np.eye(k), 2, axis=0)
        values, vectors = np.linalg.eigh(second.T @ second)
        line = np.arange(k) - (k - 1) / 2
        basis = np.column_stack([TREND_SD * line / line.std(), vectors[:, 2:] / values[2:] ** 0.5])
        basis = np.ascontiguousarray(basis)
    form = "smooth" if smooth else options.coordinates
    multiplicities = None if (weights == 1).all() else weights
    return Target(rows, multiplicities, efficiency, total, problem.alpha, form, basis, rho)


def _log_likelihood(target: Target, mixed: Any, rho: Any, xp: Any) -> Any:
    """The log-likelihood from `mixed` = rows @ rho, in the array library `xp`."""
    logs = xp.log(mixed)
    value = logs.sum() if target.weights is None else xp.dot(target.weights, logs)
    if target.efficiency is None:
        return value
    return value - target.total * xp.log(xp.dot(target.efficiency, rho))


def _median_seconds(call: Callable[[], object]) -> float:
    call()
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        began = perf_counter()
        call()
        times.append(perf_counter() - began)
    return float(np.median(times))


def run_numpyro(target: Target, options: argparse.Namespace) -> Run | float:
    """NumPyro's NUTS kernel in one loop, compiled once for all chains and both phases."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from jax.experimental.sparse import BCSR
    from numpyro.infer import NUTS, util

    numpyro.enable_x64()
    k = target.start.size
    data = BCSR.from_scipy_sparse(target.rows) if options.sparse else jnp.asarray(target.rows)

    def model(rows: Any) -> None:
        if target.form == "simplex":
            rho = numpyro.sample("rho", dist.Dirichlet(np.full(k, target.alpha)))
        elif target.form == "log-ratio":
            x = numpyro.sample("x", dist.ImproperUniform(dist.constraints.real, (), (k - 1,)))
            log_rho = jax.nn.log_softmax(target.basis @ x)
            numpyro.factor("prior", target.alpha * log_rho.sum())
            rho = numpyro.deterministic("rho", jnp.exp(log_rho))
        else:
            x = numpyro.sample("x", dist.Normal(np.zeros(k - 1)))
            tau = numpyro.sample("tau", dist.HalfNormal(1.0))
            scale = jnp.where(np.arange(k - 1) > 0, tau, 1.0)
            rho = numpyro.deterministic("rho", jax.nn.softmax(target.basis @ (scale * x)))
        numpyro.factor("data", _log_likelihood(target, rows @ rho, rho, jnp))

    def unconstrain(values: dict[str, Any], rows: Any) -> Any:
        return util.unconstrain_fn(model, (rows,), {}, values)

    rng = np.random.default_rng(options.seed)
    starts = [target.initial_values(rng) for _ in range(CHAINS)]
    if options.gradient:
        gradient = jax.jit(jax.grad(lambda z, rows: util.potential_energy(model, (rows,), {}, z)))
        point = jax.jit(unconstrain)(starts[0], data)
        return _median_seconds(lambda: jax.block_until_ready(gradient(point, data)))

    kernel = NUTS(model, dense_mass=options.metric == "dense", target_accept_prob=options.accept)

    def begin(key: Any, values: dict[str, Any], rows: Any) -> Any:
        return kernel.init(key, options.warmup, unconstrain(values, rows), (rows,), {})

    def advance(state: Any, rows: Any, count: int) -> Any:
        def step(i: Any, carry: Any) -> Any:
            new = kernel.sample(carry[0], (rows,), {})
            rho = kernel.postprocess_fn((rows,), {})(new.z)["rho"]
            return new, carry[1].at[i].set(jnp.hstack([rho, new.diverging, new.num_steps]))

        record = jnp.zeros((max(options.warmup, options.draws), k + 2))
        return jax.lax.fori_loop(0, count, step, (state, record))

    keys = jax.random.split(jax.random.key(options.seed), CHAINS)
    began = perf_counter()
    first = jax.jit(begin)
    states = [first(key, start, data) for key, start in zip(keys, starts, strict=True)]
    loop = jax.jit(advance).lower(states[0], data, 0).compile()
    built = perf_counter()
    states = jax.block_until_ready([loop(state, data, options.warmup)[0] for state in states])
    warm = perf_counter()
    kept = np.stack([loop(state, data, options.draws)[1] for state in states])[:, : options.draws]
    times = built - began, warm - built, perf_counter() - warm
    return Run(kept[..., :k], *times, kept[..., k].sum(), kept[..., k + 1].mean())


def run_nutpie(target: Target, options: argparse.Namespace) -> Run | float:
    """A PyMC model under nutpie. Time is split between the phases by their gradient counts."""
    import nutpie
    import pymc as pm
    import pytensor.sparse as ps
    import pytensor.tensor as pt

    k = target.start.size
    began = perf_counter()
    with pm.Model() as model:
        if target.form == "simplex":
            rho = pm.Dirichlet("rho", np.full(k, target.alpha))
        elif target.form == "log-ratio":
            log_rho = pt.special.log_softmax(target.basis @ pm.Flat("x", shape=k - 1), axis=0)
            pm.Potential("prior", target.alpha * log_rho.sum())
            rho = pm.Deterministic("rho", pt.exp(log_rho))
        else:
            x = pm.Normal("x", shape=k - 1)
            scale = pt.where(np.arange(k - 1) > 0, pm.HalfNormal("tau", 1.0), 1.0)
            rho = pm.Deterministic("rho", pt.special.softmax(target.basis @ (scale * x), axis=0))
        if options.sparse:
            rows = ps.as_sparse_variable(csr_matrix(target.rows))
            mixed = ps.structured_dot(rows, rho[:, None])[:, 0]
        else:
            mixed = pm.Data("rows", target.rows) @ rho
        pm.Potential("data", _log_likelihood(target, mixed, rho, pt))
    if options.gradient:
        gradient, point = model.compile_dlogp(mode="NUMBA"), model.initial_point()
        return _median_seconds(lambda: gradient(point))

    start = target.initial_values(np.random.default_rng(options.seed))
    compiled = nutpie.compile_pymc_model(model, initial_points=start)  # nutpie adds its own jitter
    built = perf_counter()
    trace = nutpie.sample(
        compiled,
        draws=options.draws,
        tune=options.warmup,
        chains=CHAINS,
        cores=1,
        seed=options.seed,
        adaptation="low_rank" if options.metric == "dense" else "diag",
        target_accept=options.accept,
        progress_bar=False,
    )
    elapsed = perf_counter() - built
    steps = trace["sample_stats"]["n_steps"].values
    share = steps.sum() / (steps.sum() + trace["warmup_sample_stats"]["n_steps"].values.sum())
    return Run(
        trace["posterior"]["rho"].values,
        built - began,
        elapsed * (1 - share),
        elapsed * share,
        trace["sample_stats"]["diverging"].values.sum(),
        steps.mean(),
    )


def _label_counts(target: Target, rho: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw every object's bin given `rho` and count the objects in each bin."""
    rows = target.rows
    if isinstance(rows, csr_array):
        running = np.concatenate([[0.0], np.cumsum(rows.data * rho[rows.indices])])
        bounds = running[rows.indptr]
        picks = running.searchsorted(rng.uniform(bounds[:-1], bounds[1:]), side="right") - 1
        return np.bincount(rows.indices[picks], minlength=rho.size)
    if target.weights is not None:
        chances = rows * rho / (rows @ rho)[:, None]
        return rng.multinomial(target.weights.astype(int), chances).sum(axis=0)
    left = rng.random(len(rows)) * (rows @ rho)
    if len(rows) < 1000:
        return np.bincount(((rows * rho).cumsum(1) < left[:, None]).sum(1), minlength=rho.size)
    beyond: np.ndarray = np.zeros(rho.size + 1, dtype=int)  # by column, to stay in cache
    beyond[0] = len(rows)
    for k in range(rho.size - 1):
        left -= rho[k] * rows[:, k]
        beyond[k + 1] = np.count_nonzero(left > 0)
    return -np.diff(beyond)


def run_gibbs(target: Target, options: argparse.Namespace) -> Run | float:
    """Data augmentation: labels given fractions, then fractions given labels."""
    if target.form == "smooth" or (options.sparse and target.weights is not None):
        raise SystemExit("gibbs: needs a Dirichlet prior, and dense rows if they are weighted")
    rng = np.random.default_rng(options.seed)

    def sweep(rho: np.ndarray) -> np.ndarray:
        counts = _label_counts(target, rho, rng)
        if target.efficiency is not None:
            lost = rho * (1 - target.efficiency)
            missed = rng.negative_binomial(target.total, 1 - lost.sum())
            counts += rng.multinomial(missed, lost / lost.sum())
        gammas = np.asarray(rng.standard_gamma(target.alpha + counts))
        return gammas / gammas.sum()

    if options.gradient:
        return _median_seconds(lambda: sweep(target.start))
    draws = np.empty((CHAINS, options.warmup + options.draws, target.start.size))
    began = perf_counter()
    for chain in draws:
        rho = target.jittered(rng)
        for step in range(len(chain)):
            chain[step] = rho = sweep(rho)
    each = (perf_counter() - began) / draws.shape[1]
    return Run(draws[:, options.warmup :], 0.0, each * options.warmup, each * options.draws)


PEERS: dict[str, tuple[Callable[[Target, argparse.Namespace], Run | float], tuple[str, ...]]] = {
    "numpyro": (run_numpyro, ("numpyro", "jax")),
    "nutpie": (run_nutpie, ("nutpie", "pymc")),
    "gibbs": (run_gibbs, ("numpy",)),
}


def summarise(run: Run) -> dict[str, float]:
    """Times, the worst diagnostics over the fractions, and effective draws per second."""
    rho = np.moveaxis(run.rho, -1, 0)
    bulk = array_stats.ess(rho, method="bulk").min()
    running = run.warmup_s + run.sampling_s
    figures = {
        "wall_s": run.compile_s + running,
        "compile_s": run.compile_s,
        "sampling_s": run.sampling_s,
        "min_ess_bulk": bulk,
        "min_ess_tail": array_stats.ess(rho, method="tail", prob=(0.05, 0.95)).min(),
        "max_rhat": array_stats.rhat(rho).max(),
        "divergences": run.divergences,
        "gradients_per_draw": run.gradients_per_draw,
        "ess_per_s": bulk / (run.compile_s + running),
        "ess_per_s_no_compile": bulk / running,
        "ess_per_s_sampling_only": bulk / run.sampling_s,
    }
    return {name: float(f"{value:.4g}") for name, value in figures.items()}


def main() -> None:
    """Run one peer on one workload."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("peer", choices=PEERS)
    add("workload", choices=PROBLEMS)
    add("--n", type=int, help="number of objects (default: the standard size)")
    add("--warmup", type=int, default=1000, help="per chain")
    add("--draws", type=int, default=1000, help="per chain")
    add("--metric", choices=["diag", "dense"], default="diag", help="dense is low-rank in nutpie")
    add("--coordinates", choices=["simplex", "log-ratio"], default="simplex")
    add("--accept", type=float, default=0.8, help="target acceptance rate")
    add("--sparse", action="store_true", help="store the rows as a CSR matrix")
    add("--order", choices=["C", "F"], default="F", help="memory layout of dense rows")
    add("--flush", type=float, default=1e-100, help="scaled entries below this become zero")
    add("--gradient", action="store_true", help="time one gradient (or Gibbs sweep) and stop")
    add("--save", help="write the draws to this .npy file")
    add("--seed", type=int, default=1, help="of the sampler")
    add("--catalogue", type=int, default=0, help="seed of the catalogue")
    options = parser.parse_args()

    target = prepare(options)
    sample, packages = PEERS[options.peer]
    result = sample(target, options)
    line = {name: getattr(options, name) for name in ("peer", "workload", "sparse")}
    line |= {"version": ", ".join(f"{name} {version(name)}" for name in packages)}
    line |= {"shape": target.rows.shape, "form": target.form}
    if isinstance(result, Run):
        line |= {name: getattr(options, name) for name in ("metric", "accept", "warmup", "draws")}
        line["chains"] = CHAINS
        line |= summarise(result)
        if options.save:
            np.save(options.save, result.rho)
    else:
        line["gradient_s"] = float(f"{result:.4g}")
    print(json.dumps(line))


if __name__ == "__main__":
    main()
