"""One self-contained HTML page about a range of the history."""
