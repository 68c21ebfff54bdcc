"""The interfaces: the command, the Python API, MONAI Label and the zoo archive."""
