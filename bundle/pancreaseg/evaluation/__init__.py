"""Metrics, summaries, the HTML report and cross-validation."""
