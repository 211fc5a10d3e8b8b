"""Sets what belongs to threads and processes: scheduling policy, OOM score, affinity and core cookies."""
