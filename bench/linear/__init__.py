"""Times `linear` beside cuBLASLt, oneDNN and a plain read of the weights."""
