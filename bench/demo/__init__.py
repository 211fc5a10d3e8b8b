"""The one-minute demo: a service beside batch jobs, under `cpu.idle` and under colod."""
