"""Commands, their options and how results are shown. Wiring only."""
