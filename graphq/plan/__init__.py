"""Decisions, as plain data."""
