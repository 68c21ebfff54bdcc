"""Scans in, masks and reports out, and every check on input."""
