"""A scan's result, and the output folder that holds it: names, who owns each file, the summary."""
