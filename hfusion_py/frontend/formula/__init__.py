"""Formulas: numpy expressions in a string, as `hf.evaluate` and `hfusion -e` take them."""
