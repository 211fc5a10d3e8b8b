"""The only code that changes the kernel's settings, and the journal that lets every change be undone."""
