"""Chooses what to measure on a whole machine."""
