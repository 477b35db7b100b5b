"""The command line, from the start of its process to a file of scores."""

import atexit
import compileall
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from sklearn import datasets

import sphering
from benchmarks.data import synthetic, true_variances, whiteness_error
from benchmarks.harness import Contest, case

PEER = """
import sys, pandas
from sklearn.decomposition import PCA
table = pandas.read_csv(sys.argv[1])
numbers = table.select_dtypes("number")
scores = PCA(int(sys.argv[3]), whiten=True).fit_transform(numbers)
scores = pandas.DataFrame(scores).add_prefix("PC")
table.drop(columns=numbers.columns).join(scores).to_csv(sys.argv[2], index=False)
"""

# The libraries that any such command needs, the reading, and the writing of as many digits.
BARE = """
import gc, sys
gc.disable()
import numpy, polars, rich.console, rich.table, typer
app = typer.Typer(add_completion=False)
@app.command()
def bare(source: str, target: str, k: int):
    (polars.read_csv(source)[:, :k] / 7).write_csv(target)
    gc.freeze()
app()
"""

# A child's peak starts at its parent's size, so a small process stands between the two.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
unit = 1 if sys.platform == "darwin" else 1024
print(unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def python(*arguments):
    """Run Python afresh, and return the lines that it prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()


def to_scores(table, k, decimals=None):
    """Compare the ways from `table`, saved as CSV, to k whitened scores in another."""
    # Installing compiles a package, as it did the peer's. A checkout may not have been.
    compileall.compile_dir(Path(sphering.__file__).parent, quiet=1)
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    source, target = folder / "data.csv", folder / "scores.csv"
    table.write_csv(source, float_precision=decimals)

    def run(*command):
        target.unlink(missing_ok=True)
        python(*command)
        return target

    ours = ["-m", "sphering", "pca", source, "--whiten", "-k", k, "-o", target]
    return Contest(
        lambda: run(*ours),
        lambda: run("-c", PEER, source, target, k),
        lambda scores: whiteness_error(pl.read_csv(scores).select(pl.selectors.float())),
        lambda: run("-c", BARE, source, target, k),
        child_bytes=int(python("-c", PEAK, *ours)[-1]),
    )


@case("16", "command line, iris CSV to scores", 2.2)
def iris():
    flowers = datasets.load_iris()
    table = pl.DataFrame(flowers.data, flowers.feature_names)
    return to_scores(table.with_columns(species=flowers.target_names[flowers.target]), 2)


@case("17", "command line, 300,000 × 64 CSV to 16 scores", 4)
def tall():
    return to_scores(pl.DataFrame(synthetic(300_000, 64)), 16, decimals=6)


@case("large-csv", "command line, 5 GB CSV to 16 scores, under 1 GB", group="large")
def large():
    """Needs 8 GB in the folder for temporary files."""
    X = synthetic(100_000, 64).round(6)
    rows = pl.DataFrame(X).insert_column(0, pl.Series("name", [f"r{i}" for i in range(len(X))]))
    body = rows.write_csv(include_header=False, float_precision=6).encode()
    copies = -(-5 * 10**9 // len(body))
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "data.csv"), Path(folder, "scores.csv")
        with source.open("wb") as file:
            file.write(rows.clear().write_csv().encode())
            file.writelines([body] * copies)
        start = time.perf_counter()
        command = ["-m", "sphering", "pca", source, "-k16", "-o", target, "--json"]
        summary, peak = python("-c", PEAK, *command)
        seconds, peak = time.perf_counter() - start, int(peak)
        written = pl.scan_csv(target).select(pl.len()).collect().item()
    n = copies * len(X)
    # Copies of the same rows have the same scatter each; only the divisor differs.
    expected = true_variances(X)[:16] * (len(X) - 1) * copies / (n - 1)
    error = np.abs(json.loads(summary)["explained_variance"] / expected - 1).max()
    print(
        f"{'large-csv':<14}{copies * len(body) / 1e9:.2f} GB, {written:,} of {n:,} rows written in "
        f"{seconds:.0f} s, peak {peak / 1e6:.0f} MB, variances off by {error:.0e}"
        f"{'  MISSED' * (peak >= 1e9 or written != n)}"
    )
