"""The MONAI Label app, and the server that runs it."""
