"""Reserved cores, SMT and NUMA: which CPUs and nodes each class may use."""
