"""A small table with awkward labels and numbers."""

import datetime

import numpy as np
import polars as pl

VALUES = np.array([[0.123456789012345, 1e-12], [1.234, 7], [-3.5, 2e20], [8, 0.25]])
DAYS = [datetime.date(2024, 3, day) for day in (1, 2, 5, 9)]
CODES = ["007", "12", "=A1", "x y"]
FRAME = pl.DataFrame({"code": CODES, "day": DAYS, "a": VALUES[:, 0], "b": VALUES[:, 1]})
