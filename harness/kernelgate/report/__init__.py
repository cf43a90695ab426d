"""The report of what a run found, and its JSON form."""
