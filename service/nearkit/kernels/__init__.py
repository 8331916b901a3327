"""The building blocks of compiled code."""
