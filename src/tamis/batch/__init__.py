"""Rows and columns in the forms that users hand over."""
