"""The controllers, a folder for each feature. They decide, and have no I/O, clock or thread."""
