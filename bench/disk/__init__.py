"""The disk benchmark: fio in a guest, on a drive that QEMU holds to a fixed rate. See docs/benchmarks.md."""
