from io import StringIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from binference.bins import Bins
from binference.inputs import Likelihoods, Response

BINS = Bins.linear(0, 1, 4)


@pytest.fixture(params=["posteriors", "likelihoods"])
def table(request, rng):
    rows = rng.dirichlet(np.ones(4), 30) if request.param == "posteriors" else rng.random((30, 4))
    return pd.DataFrame(rows.round(4), columns=list("abcd"))


def save(table, **options):
    return table.to_csv(index=False, **options)


def read(text, bins=None):
    return Likelihoods(pd.read_csv(StringIO(text)), bins)


def with_column(table, name, values, position=0):
    table.insert(position, name, values)
    return save(table)


MISREAD = {
    "semicolons": (lambda t: save(t, sep=";"), "separator"),
    "tabs": (lambda t: save(t, sep="\t"), "separator"),
    "spaces": (lambda t: save(t, sep=" "), "separator"),
    "semicolons, decimal commas": (lambda t: save(t, sep=";", decimal=","), "decimal"),
    "quoted decimal commas": (lambda t: save(t, decimal=","), "decimal commas"),
    "bare decimal commas": (lambda t: save(t).replace(".", ","), "decimal commas"),
    "title": (lambda t: "My sample\n" + save(t), "title"),
    "padded title": (lambda t: "My sample,,,\n" + save(t), "title"),
    "title, no header": (lambda t: "My sample\n" + save(t, header=False), "title"),
    "empty rows": (lambda t: save(t) + ",,,\n,,,\n", "2 of 32 rows"),
    "trailing commas": (lambda t: "a,b,c,d\n" + save(t, header=False).replace("\n", ",\n"), "end"),
    "empty column": (lambda t: with_column(t, "notes", np.nan, 2), "nothing in the column"),
    "index": (lambda t: t.to_csv(), "index_col=0"),
    "ids": (lambda t: with_column(t, "galaxy", np.arange(30) ** 2 + 10**17), "ids"),
    "ids last": (lambda t: with_column(t, "galaxy", np.arange(30)[::-1], 4), "ids"),
    "few ids": (lambda t: with_column(t[:2].copy(), "obj_id", [7, 3]), "ids"),
    "names": (lambda t: with_column(t, "name", [f"g{i}" for i in range(30)]), "ids"),
    "no header": (lambda t: save(t, header=False), "header=None"),
    "no header, zeros": (lambda t: "0.0,0.0,1.0,0.0\n" + save(t, header=False), "header=None"),
    "no header, rising": (lambda t: "0.1,0.15,0.25,0.5\n" + save(t, header=False), "header=None"),
    "no header, index": (lambda t: t.to_csv(header=False), "ids"),
    "total column": (lambda t: with_column(t, "all", t.sum(axis=1), 4), "totals"),
    "total row": (lambda t: save(pd.concat([t, t.sum().to_frame().T])), "totals"),
    "edge column": (lambda t: with_column(t, "z", np.arange(30) / 10), "transposed|something"),
    "edge row": (lambda t: "a,b,c,d\n0,0.25,0.5,0.75\n" + save(t, header=False), "edges"),
}


@pytest.mark.parametrize("bins", [None, BINS])
@pytest.mark.parametrize("kind", MISREAD)
def test_a_misread_file_is_refused_with_its_cause(kind, bins, table):
    write, cause = MISREAD[kind]
    with pytest.raises(ValueError, match=cause):
        read(write(table), bins)


@pytest.mark.parametrize(
    ("header", "bins"),
    [
        (["ID", "MT", "WY", "total"], None),
        ([0, 1, 2, 3], None),
        ([7, 3, 9, 4], None),
        ([7, 3, 9, 4], Bins.categories([7, 3, 9, 4])),
        ([1, 2, 3, 4], BINS),
        (BINS.centers, None),
        (BINS.centers.round(2), BINS),
        (BINS.edges[0][:-1], BINS),
        ([0.33, 1, 3.3, 10], None),
        ([0.05, 0.15, 0.3, 0.5], Bins([0, 0.1, 0.2, 0.4, 0.6])),
        (["0-0.25", "0.25-0.5", "0.5-0.75", "0.75-1"], BINS),
    ],
)
def test_ordinary_files_pass(header, bins, table):
    table.columns = header
    assert_allclose(read(save(table) + "\n\n", bins).values, Likelihoods(table.to_numpy()).values)


@pytest.mark.parametrize("n", [1, 2, 5, 8, 40])
@pytest.mark.parametrize("k", [2, 3, 5])
def test_healthy_frames_are_not_mistaken_for_misread_ones(n, k, rng):
    for _ in range(5):
        smooth = np.exp(-((rng.random((n, 1)) - np.linspace(0, 1, k)) ** 2))
        counts = rng.multinomial(100, np.ones(k) / k, n)
        for rows in rng.dirichlet(np.ones(k), n), smooth, counts, np.eye(k)[np.arange(n) % k]:
            assert n == Likelihoods(pd.DataFrame(rows)).N


def test_posteriors_that_gained_or_lost_a_column_are_refused(rng):
    table = pd.DataFrame(rng.dirichlet(np.ones(4), 30).round(4), columns=list("abcd"))
    for extra in np.arange(30) % 4 // 3, rng.uniform(0, 0.1, 30):
        with pytest.raises(ValueError, match="other columns sum to one"):
            Likelihoods.from_table(table.assign(extra=extra), interim="flat")
    with pytest.raises(ValueError, match="without index_col"):
        Likelihoods.from_table(pd.read_csv(StringIO(save(table)), index_col=0), interim="flat")


LEVELS = np.linspace(0.1, 0.9, 25) ** 2
OTHER_TABLES = {
    "samples": lambda t: Likelihoods.from_samples(t, BINS, "flat").values,
    "quantiles": lambda t: Likelihoods.from_quantiles(t, LEVELS, BINS, "likelihood").values,
    "response": lambda t: Response.from_matrix(t, scale="exposure").matrix,
}


@pytest.mark.parametrize("kind", OTHER_TABLES)
def test_other_tables_are_checked_too(kind, rng):
    convert, table = OTHER_TABLES[kind], pd.DataFrame(np.sort(rng.random((30, 25)) ** 2))
    if kind == "quantiles":
        table.columns = LEVELS.round(3)
    assert_allclose(convert(pd.read_csv(StringIO(save(table)))), convert(table.to_numpy()))
    for fault in "index", "no header", "semicolons", "ids":
        write, cause = MISREAD[fault]
        with pytest.raises(ValueError, match=cause):
            convert(pd.read_csv(StringIO(write(table.copy()))))
    with pytest.raises(ValueError, match="index_col=0"):
        convert(pd.read_csv(StringIO(table.T.to_csv())).T)
