"""Reduce iris, whiten it and restore it."""

from sklearn.datasets import load_iris

import sphering

X = load_iris().data
pca = sphering.PCA(2, whiten=True).fit(X)
Z = pca.transform(X)
print(f"Two of four components keep {pca.explained_variance_ratio_.sum():.1%} of the variance.")
print(f"Their covariance is the identity to {sphering.whiteness(Z):.0e}.")
print(f"The first flower, {X[0]}, comes back as {pca.inverse_transform(Z)[0].round(2)}.")
print(f"The mean squared loss of a flower is {pca.reconstruction_error(X).mean():.3f} cm².")
