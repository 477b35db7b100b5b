"""From a source to its spectrum, one solver to a file."""
