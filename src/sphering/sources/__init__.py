"""The passes over rows, wherever they are: a protocol, four engines, and views."""
