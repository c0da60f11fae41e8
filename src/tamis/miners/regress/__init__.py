"""Regression: a network, a linear model and nearest neighbours, mixed as the stream goes."""
