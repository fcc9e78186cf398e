# They need other environments, in which test_clients.py runs them.
collect_ignore = ["with_clients"]
