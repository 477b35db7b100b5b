"""Save Fisher's iris measurements, which scikit-learn ships, as the CSV file named."""

import sys

import polars as pl
from sklearn.datasets import load_iris

iris = load_iris()
table = pl.DataFrame(iris.data, ["sepal_length", "sepal_width", "petal_length", "petal_width"])
table.with_columns(species=iris.target_names[iris.target]).write_csv(sys.argv[1])
