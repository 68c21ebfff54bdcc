"""DICOM: finding the series in a folder, reading one, and writing SEG and RTSTRUCT."""
