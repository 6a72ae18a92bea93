"""The benchmarks of the softmax family and the reductions."""
