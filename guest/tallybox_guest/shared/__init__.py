"""What the supervisor and the worker both use: frames, the messages in them, and Linux calls."""
