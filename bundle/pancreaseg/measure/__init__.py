"""The measurements of a gland: pure functions of a scan and a mask. docs/measurements.md defines each."""
