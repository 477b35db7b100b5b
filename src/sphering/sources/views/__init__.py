"""Other ways to see the rows of any source. Each keeps the engine that the rows have."""
