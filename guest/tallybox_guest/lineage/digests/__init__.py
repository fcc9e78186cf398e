"""Fingerprints of values, by which the host checks a variable that it has rebuilt in another process.

A full digest covers all of a value. A partial one starts with `~`, and covers a sample of a large value or what can be
seen of an object. Neither may hold an address, a library's time stamp or the order of a set, and making one runs none
of the notebook's code. How much is covered follows from sizes alone, never from the time that it takes.

- `digester` is the way in. It picks the encoder for each value, which feeds a `writer`.
- `containers`, `arrays`, `tables`, `code` and `objects` are the encoders.
- `members` reads an object's class and attributes, whatever they override.
"""
