"""The training workflow and its stages."""
