"""Shrink sentence embeddings from 384 numbers to 128, index them, and measure what that costs.

The text is the noun definitions of WordNet 3.0 (Princeton University, 2006). Each query is the
words of one entry, such as "foray, raid, maraud", and its right answer is that entry's definition,
"a sudden short attack". docs/embeddings.md says how to run this, and what it shows.
"""

import argparse
import timeit
from functools import partial
from pathlib import Path

import faiss
import numpy as np

import sphering

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NOUNS = Path("/usr/share/wordnet/data.noun")
DEFINITIONS, QUERIES, BATCH, KEPT, TOP = 30_000, 3_000, 1_000, 128, 10


def entries(path):
    """Yield the words and the definition of each entry in a WordNet data file."""
    for line in path.read_text(encoding="ascii").splitlines():
        if not line.startswith(" "):  # The licence is indented.
            head, gloss = line.split(" | ", 1)
            fields = head.split()
            words = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
            yield ", ".join(words).replace("_", " "), gloss.split('; "')[0].strip()


def embed(nouns):
    """Return the embeddings of a fixed sample of definitions, and of the first ones' words."""
    from sentence_transformers import SentenceTransformer

    words = {definition: words for words, definition in entries(nouns)}
    distinct = list(words)
    chosen = np.random.default_rng(0).permutation(len(distinct))[:DEFINITIONS]
    definitions = [distinct[place] for place in chosen]
    encoder = SentenceTransformer(MODEL)
    queries = [words[definition] for definition in definitions[:QUERIES]]
    return encoder.encode(definitions), encoder.encode(queries)


def indexes(definitions):
    """Yield each way of indexing, by name. The fits read the rows a batch at a time."""
    batches = sphering.Batches(
        [definitions[i : i + BATCH] for i in range(0, len(definitions), BATCH)]
    )
    width = definitions.shape[1]
    yield f"all {width}", faiss.IndexFlatL2(width)
    for name, estimator in {
        f"all {width}, ZCA": sphering.Whitener("zca"),
        f"PCA {KEPT}": sphering.PCA(KEPT),
        f"PCA {KEPT}, half whitened": sphering.Whitener("pca", KEPT, power=0.5),
        f"PCA {KEPT}, whitened": sphering.PCA(KEPT, whiten=True),
    }.items():
        count = estimator.fit(batches).n_components_
        yield f"{name}, Euclidean", sphering.export.to_faiss(estimator)
        cosine = faiss.index_factory(count, "L2norm,Flat", faiss.METRIC_INNER_PRODUCT)
        yield f"{name}, cosine", sphering.export.to_faiss(estimator, cosine)


def compare(definitions, queries):
    """Print a line for each index. Query i's right answer is definition i."""
    print(f"{'index':<36}{'neighbours kept':>16}{'answer found':>14}{'MB':>7}{'ms a query':>12}")
    original = None
    for name, index in indexes(definitions):
        index.add(definitions)
        found = index.search(queries, TOP)[1]
        original = found if original is None else original
        kept = (found[:, :, None] == original[:, None]).any(axis=1).mean()
        answered = (found == np.arange(len(queries))[:, None]).any(axis=1).mean()
        size = faiss.serialize_index(index).nbytes / 1e6
        seconds = min(timeit.repeat(partial(index.search, queries[:1], TOP), number=20)) / 20
        print(f"{name:<36}{kept:>16.1%}{answered:>14.1%}{size:>7.1f}{seconds * 1e3:>12.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path, help="an .npz file that keeps the embeddings")
    parser.add_argument("--nouns", type=Path, default=NOUNS, help="WordNet's data.noun")
    arguments = parser.parse_args()
    if not arguments.cache.exists():
        if not arguments.nouns.exists():
            parser.error(f"There is no {arguments.nouns}. Install wordnet-base, or pass --nouns.")
        definitions, queries = embed(arguments.nouns)
        with arguments.cache.open("wb") as file:
            np.savez(file, definitions=definitions, queries=queries)
    with np.load(arguments.cache) as cache:
        compare(cache["definitions"], cache["queries"])


if __name__ == "__main__":
    main()
