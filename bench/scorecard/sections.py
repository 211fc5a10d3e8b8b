"""The sections, in the page's order."""

from bench.scorecard import ceilings, cost, days, memory, slowdown, spark

SECTIONS = [each for module in (days, slowdown, ceilings, memory, spark, cost) for each in module.SECTIONS]
PARTS = {name: part for section in SECTIONS for name, part in section.parts.items()}
