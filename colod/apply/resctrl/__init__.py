"""Makes resctrl groups, and keeps each class's threads in its own."""
