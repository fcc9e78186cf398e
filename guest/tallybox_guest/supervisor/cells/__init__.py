"""The supervisor's side of a notebook: many requests in one sandbox, some of them at once. Loaded at `Open`."""
