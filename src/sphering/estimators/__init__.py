"""The scikit-learn faces of a model."""
