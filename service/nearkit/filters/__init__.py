"""The filter language, run on typed columns."""
