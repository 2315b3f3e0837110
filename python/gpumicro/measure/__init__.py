"""Checks arguments, plans the work, and calls the extension."""
