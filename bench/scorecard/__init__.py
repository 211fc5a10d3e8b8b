"""Measures every headline figure on the present code, and writes docs/scorecard.md."""
