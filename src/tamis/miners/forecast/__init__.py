"""Forecasting: least squares on the holes that sieves leave in a long window of steps."""
