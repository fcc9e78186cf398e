"""The query results that a job is given, and the three ways to read them: as dicts, as a DataFrame and in SQL."""
