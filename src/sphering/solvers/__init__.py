"""From a source to its spectrum. Each solver is a file with `solve(source, request)`."""
