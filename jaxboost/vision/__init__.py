"""Viola-Jones object detection: Haar features, cascade training, detection and OpenCV's files."""

from jaxboost.vision.cascade import Cascade
from jaxboost.vision.haar import HaarBank, haar_bank

__all__ = ["Cascade", "HaarBank", "haar_bank"]
