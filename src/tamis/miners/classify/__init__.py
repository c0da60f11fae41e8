"""Classifying a drifting stream (LWClass)."""

from tamis.miners.classify.classifier import Classifier

__all__ = ["Classifier"]
