"""The worker's side of a notebook: an interpreter that runs cell after cell. Loaded at `Open`."""
