"""Turns the checks' findings into pass or fail, by the allowances and the baseline."""
