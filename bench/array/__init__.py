"""The benchmarks of the array ops."""
