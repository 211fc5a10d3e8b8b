"""What colod keeps and tells of its work: history, replay, metrics, explanations and the report."""
