"""The worked example's own code, on stand-ins for the model's embeddings."""

import numpy as np

from examples import embeddings
from tests.data import correlated


def test_wordnet_entries_are_parsed(tmp_path):
    (tmp_path / "data.noun").write_text(
        "  1 The licence.\n"
        '00000001 04 n 02 sea_fog 0 haar 0 001 @ 00000002 n 0000 | a cold mist; "it rolled in"  \n'
    )
    assert list(embeddings.entries(tmp_path / "data.noun")) == [("sea fog, haar", "a cold mist")]


def test_every_index_finds_a_vector_from_its_own_copy(monkeypatch, capsys):
    monkeypatch.setattr(embeddings, "KEPT", 8)
    X = correlated(1500, 24).astype(np.float32)
    X[:, 3] *= np.float32(1e-33)
    embeddings.compare(X, X[:50])
    kept, answered = np.array(
        [line.split()[-4:-2] for line in capsys.readouterr().out.splitlines()[1:]]
    ).T
    assert list(answered) == ["100.0%"] * 9
    assert list(kept == "100.0%") == [True] + [False] * 8
