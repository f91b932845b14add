"""Priors that divide the population step by step: stick-breaking, nested groups, Polya trees."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from binference._checks import as_float, as_positive, brief, refuse
from binference._labels import axis_labels, first_labels, plain_labels, refuse_repeats
from binference._types import Array
from binference.bins import Bins
from binference.priors.base import PopulationPrior, Support
from binference.priors.branches import Branches
from binference.priors.dirichlet import base_masses, checked
from binference.priors.intervals import Intervals
from binference.priors.kernel import ConjugatePrior


@dataclass(frozen=True, repr=False, eq=False)
class GeneralizedDirichlet(PopulationPrior):
    """Stick-breaking: bin k takes a ``Beta(a_k, b_k)`` share of what the earlier bins have left.

    Unlike a Dirichlet prior, it can make fractions rise and fall together (Connor and Mosimann).

    Parameters
    ----------
    a : float or array_like of shape (K - 1,)
        In the order of breaking; positive.
    b : float or array_like of shape (K - 1,), optional
        By default the sum of the later `a`, with the last counted again for the final bin. That is
        a Dirichlet prior.
    order : sequence, optional
        The labels or numbers of all bins, in the order of breaking. By default, that of the bins.

    Examples
    --------
    >>> from binference import Bins, GeneralizedDirichlet
    >>> GeneralizedDirichlet(1, 1).bind(Bins.categories(4)).posterior_mean(np.zeros(4))
    array([0.5  , 0.25 , 0.125, 0.125])
    """

    a: Any = 1.0
    b: Any = None
    order: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "a", _positive_array(self.a, "a"))
        if self.b is not None:
            object.__setattr__(self, "b", _positive_array(self.b, "b"))
        if self.order is not None:
            if not np.iterable(self.order) or isinstance(self.order, str | set):
                raise TypeError(f"order must be a sequence of bins, not {brief(self.order)}.")
            object.__setattr__(self, "order", plain_labels(self.order))

    def _bind(self, support: Support) -> ConjugatePrior:
        size = support.bins.K
        order = np.arange(size) if self.order is None else _find(self.order, support.bins, "order")
        a = _one_each(self.a, size - 1, "a", "breaks (one fewer than the bins)")
        if self.b is None:
            b = np.cumsum(np.append(a[1:], a[-1:])[::-1])[::-1]
        else:
            b = _one_each(self.b, size - 1, "b", "breaks (one fewer than the bins)")
        start, stop = np.arange(size - 1), np.full(size - 1, size)
        branches = _binary(order, start, start + 1, stop, np.append(a, b))
        return _on_components(branches, support, "GeneralizedDirichlet")


@dataclass(frozen=True, repr=False, eq=False)
class DirichletTree(PopulationPrior):
    """A Dirichlet prior on the way that each group of bins divides its share among its members.

    Parameters
    ----------
    tree : nested lists
        They hold the label or the number of every bin once.
    alpha : float or sequence
        The concentration of every branch, or one entry for each list in the order in which they
        open. An entry is a number, or an array with one for each member of that list.

    See Also
    --------
    DirichletTree.from_groups : The same from a table of named groups.

    Examples
    --------
    >>> from binference import Bins, DirichletTree
    >>> prior = DirichletTree([["a", "b"], "c"], alpha=[[4, 1], 10])
    >>> prior.bind(Bins.categories(["a", "b", "c"])).posterior_mean(np.zeros(3))
    array([0.4, 0.4, 0.2])
    """

    tree: Any
    alpha: Any = 1.0

    def __post_init__(self) -> None:
        if not _is_group(self.tree):
            raise TypeError(
                f"tree must be nested lists of bins, such as [[0, 1], 2], not {brief(self.tree)}. "
                "For a mapping from bin to group, use DirichletTree.from_groups."
            )
        leaves, nodes = _walk(self.tree)
        refuse_repeats(leaves, "tree")
        if isinstance(self.alpha, Mapping):
            raise TypeError("alpha must be a number, or a sequence with an entry for each list.")
        given = list(self.alpha) if np.iterable(self.alpha) else [self.alpha] * len(nodes)
        if len(given) != len(nodes):
            raise ValueError(
                f"alpha has {len(given)} entries, but tree has {len(nodes)} lists. Give one number "
                "or array for each list, in the order in which they open."
            )
        alpha = [
            _one_each(
                _positive_array(entry, f"alpha[{n}]"), len(cuts) - 1, f"alpha[{n}]", "members"
            )
            for n, (entry, cuts) in enumerate(zip(given, nodes, strict=True))
        ]
        child = [(cuts[n], cuts[n + 1]) for cuts in nodes for n in range(len(cuts) - 1)]
        parent = [(cuts[0], cuts[-1]) for cuts in nodes for _ in cuts[1:]]
        table = np.array(child), np.array(parent), np.concatenate(alpha)
        text = f"DirichletTree({_shape(leaves, nodes)}, alpha={_summary(table[2])})"
        self.__dict__.update(_leaves=leaves, _table=table, _text=text)

    @classmethod
    def from_groups(
        cls, groups: Any, alpha: Any = None, within: float | None = None
    ) -> DirichletTree:
        """Return the prior under which a reporting unit gains nothing from having many members.

        Parameters
        ----------
        groups : dict, Series or DataFrame
            The unit of each category. For nested units, a tuple of names or a row of the frame,
            outermost first; missing names are skipped. A frame's index holds the categories.
        alpha : float or mapping from name to float, optional
            The concentration of each outermost unit. By default one over their number, which adds
            one pseudo-object in all.
        within : float, optional
            The concentration of each member of a unit: large if they should be alike. By default
            the members share their unit's concentration equally.

        Examples
        --------
        >>> from binference import Bins, DirichletTree
        >>> prior = DirichletTree.from_groups({"a": "north", "b": "north", "c": "south"})
        >>> prior.bind(Bins.categories(["a", "b", "c"])).posterior_mean(np.zeros(3))
        array([0.25, 0.25, 0.5 ])
        """
        root = _nest(groups)
        alpha = 1 / len(root) if alpha is None else checked(alpha, "alpha")
        within = None if within is None else as_positive(within, "within")
        concentrations = []

        def as_lists(unit: dict[Any, Any], each: Array) -> list[Any]:
            concentrations.append(each)
            return [
                as_lists(member, np.full(len(member), within or own / len(member)))
                if isinstance(member, dict)
                else member
                for member, own in zip(unit.values(), each, strict=True)
            ]

        if np.ndim(alpha) and axis_labels(alpha, 0) is None:
            raise TypeError("alpha must be one number, or a mapping from unit to number.")
        top = Bins.categories(list(root)).per_bin(alpha, "alpha")
        return cls(as_lists(root, top), concentrations)

    def _bind(self, support: Support) -> ConjugatePrior:
        order = _find(self.__dict__["_leaves"], support.bins, "tree")
        branches = Branches(order, *self.__dict__["_table"]).simplified()
        return _on_components(branches, support, "DirichletTree")

    def __repr__(self) -> str:
        return str(self.__dict__["_text"])


@dataclass(frozen=True, repr=False, eq=False)
class PolyaTree(PopulationPrior):
    """A prior on ordered bins that is loose on large scales and firm on small ones.

    The bins are halved again and again, the left half taking ``size // 2``. At level m, starting
    from 1, each half has the concentration ``2 c m**power`` times its share of `base`. On a
    `Basis`, the components take the place of the bins.

    Parameters
    ----------
    c : float
        The strength; positive.
    power : float
        How fast it grows from level to level.
    base : "flat", Density, SciPy distribution, callable or array_like
        The prior mean; an array holds the mass of each bin. "flat" is uniform in the bins' measure.

    Examples
    --------
    >>> from binference import Bins, PolyaTree
    >>> PolyaTree().bind(Bins([0, 1, 2, 4])).posterior_mean(np.zeros(3))
    array([0.25, 0.25, 0.5 ])
    """

    c: float = 1.0
    power: float = 2.0
    base: Any = "flat"

    def __post_init__(self) -> None:
        power = as_float(self.power, "power")
        if power.ndim or not abs(power) <= 20:
            raise ValueError(f"power must be one number from -20 to 20, not {brief(self.power)}.")
        self.__dict__.update(c=as_positive(self.c, "c"), power=float(power))
        if not callable(self.base):
            self.__dict__.update(base=deepcopy(self.base))

    def _bind(self, support: Support) -> ConjugatePrior:
        bins, basis = support.bins, support.basis
        if not bins.ordered or bins.ndim != 1:
            raise ValueError(
                f"PolyaTree needs ordered bins on one axis, not {bins}. Use DirichletTree for "
                "categories, or LogisticRandomWalk on a grid."
            )
        order, masses = np.argsort(basis.grid_index), base_masses(self.base, bins) @ basis.shares
        levels: list[Array] = []
        ends = np.array([[0], [basis.size]])
        while not levels or ends.size:
            start, stop = ends[:, ends[1] - ends[0] > 1]
            cut = (start + stop) // 2
            levels.append(np.stack([start, cut, stop, np.full_like(cut, len(levels) + 1)]))
            ends = np.hstack([[start, cut], [cut, stop]])
        start, cut, stop, level = np.hstack(levels)
        branches = _binary(order, start, cut, stop, np.tile(2 * self.c * level**self.power, 2))
        child, parent = (Intervals(ends, order).sum(masses) for ends in branches[1:3])
        return branches._replace(alpha=branches.alpha * child / parent).bind(support.active)


def _binary(order: Array, start: Array, cut: Array, stop: Array, alpha: Array) -> Branches:
    """Return the tree with these splits; `alpha` lists the left branches, then the right ones."""
    child = np.hstack([[start, cut], [cut, stop]]).T
    return Branches(order, child, np.tile([start, stop], 2).T, alpha)


def _on_components(branches: Branches, support: Support, name: str) -> ConjugatePrior:
    """Bind a tree of bins, dividing each bin's concentration among its cells."""
    basis = support.basis
    if basis.order:
        raise ValueError(
            f"{name} is a prior on bins, and a component of a Basis with order=1 lies in several. "
            "Use order=0, or a prior such as PolyaTree or LogisticRandomWalk."
        )
    if not basis.trivial:
        shares = basis.shares.tocsc()
        branches = branches.subdivided(shares.indices, shares.data)
    return branches.bind(support.active)


def _positive_array(value: Any, name: str) -> Any:
    labels = axis_labels(value, 0)
    labelled = labels is not None and list(labels) != list(range(len(labels)))
    if labelled or isinstance(value, Mapping):
        raise TypeError(
            f"{name} goes by position, so its labels would be ignored. Pass a number, or a plain "
            "array in the order of the branches."
        )
    return checked(as_float(value, name), name)


def _one_each(value: Any, size: int, name: str, noun: str) -> Array:
    if np.shape(value) not in ((), (size,)):
        raise ValueError(
            f"{name} must be one number, or one for each of the {size} {noun}, but has shape "
            f"{np.shape(value)}."
        )
    return np.full(size, value, float)


def _find(leaves: list[Any], bins: Bins, name: str) -> Array:
    """Return the numbers of the bins that `leaves` name, which must be all of them, once each."""
    refuse_repeats(leaves, name)
    numbered = all(isinstance(leaf, Integral) for leaf in leaves)
    labels = bins.labels or ()
    by_label = labels and (not numbered or any(isinstance(x, Integral) for x in labels))
    number = {label: k for k, label in enumerate(labels if by_label else range(bins.K))}
    if unknown := [leaf for leaf in leaves if leaf not in number]:
        raise ValueError(
            f"{name} holds {first_labels(unknown)}, but the bins are {first_labels(list(number))}."
        )
    order = np.array([number.pop(leaf) for leaf in leaves])
    if number:
        raise ValueError(f"{name} lacks the bins {first_labels(list(number))}. List every bin.")
    return order


def _is_group(item: Any) -> bool:
    return isinstance(item, list | tuple | range | np.ndarray)


def _walk(tree: Any) -> tuple[list[Any], list[list[int]]]:
    """Return the leaves, and where each list is cut among them, without recursion."""
    leaves: list[Any] = []
    nodes, finished = [[0]], object()
    stack = [(iter(tree), nodes[0])]
    while stack:
        item = next(stack[-1][0], finished)
        if _is_group(item):
            nodes.append([len(leaves)])
            stack.append((iter(item), nodes[-1]))  # type: ignore[call-overload]
            continue
        if item is not finished:
            leaves.append(item)
        elif len(stack.pop()[1]) == 1:
            raise ValueError("tree holds an empty list. Remove it.")
        if stack:
            stack[-1][1].append(len(leaves))
    return plain_labels(leaves), nodes


def _nest(groups: Any) -> dict[Any, Any]:
    """Return units as nested dicts by name, in which a category is its own label."""
    if hasattr(groups, "columns"):
        labels, paths = list(groups.index), groups.astype(object).where(groups.notna(), None).values
    elif isinstance(groups, Mapping):
        labels, paths = list(groups), list(groups.values())
    elif hasattr(groups, "isna"):
        labels, paths = list(groups.index), groups.astype(object).where(groups.notna(), None)
    else:
        raise TypeError(f"groups must map each category to its unit, not be {brief(groups)}.")
    refuse_repeats(labels, "groups")
    paths = [plain_labels(path) if _is_group(path) else [path] for path in paths]
    paths = [[name for name in path if name is not None and name == name] for path in paths]
    way_out = "Name a unit for every category, if only its own."
    refuse(np.array([not path for path in paths] or [True]), None, "groups has no unit", way_out)
    root: dict[Any, Any] = {}
    for label, path in zip(labels, paths, strict=True):
        unit = root
        for name in path:
            unit = unit.setdefault(name, {})
        unit[object()] = label  # a category may have the name of a unit beside it
    return root


def _shape(leaves: list[Any], nodes: list[list[int]]) -> str:
    return f"<{len(leaves)} bins in {len(nodes[0]) - 1} groups>"


def _summary(alpha: Array) -> str:
    return " to ".join(dict.fromkeys(f"{value:.4g}" for value in (alpha.min(), alpha.max())))
