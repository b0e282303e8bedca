"""The plan cache: a graph of a known structure gets the decisions of the earlier search."""
