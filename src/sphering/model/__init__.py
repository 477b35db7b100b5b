"""From settings and a source, by way of a plan, to a fitted model."""
