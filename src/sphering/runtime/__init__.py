"""Threads, memory, progress, and the block sizes and costs that are tuned to a machine."""
