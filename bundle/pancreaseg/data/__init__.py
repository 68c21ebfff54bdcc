"""Cases and where they come from: layouts, labels, rendered scans, the fingerprint, the planner and folds."""
