"""Runs a cell as a Jupyter kernel would, for programs that come through the Jupyter and E2B fronts."""
