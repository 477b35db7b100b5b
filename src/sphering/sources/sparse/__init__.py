"""SciPy's sparse matrices: passes that visit only the stored cells."""
