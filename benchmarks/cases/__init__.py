"""The rows of the matrix: a feature, its input, tamis at work, and its peers by name."""
