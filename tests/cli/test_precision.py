import numpy as np
import polars as pl


def test_the_warning_of_hidden_rounding_names_the_option_that_fixes_it(cli):
    random = np.random.default_rng(0)
    X = (random.normal(size=(500, 6)) @ random.normal(size=(6, 8))).astype(np.float32)
    pl.DataFrame(X.astype(float) * 1e-6).write_csv("volts.csv")
    warned = cli("whiten volts.csv -o white.csv --json")
    assert warned.facts["rank"] == 8
    assert "--input-precision float32" in warned.err
    assert "n_components" not in warned.err
    stated = cli("whiten volts.csv -o stated.csv --input-precision float32 --json")
    assert (stated.facts["rank"], stated.err) == (6, "")
