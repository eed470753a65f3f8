"""Viola-Jones object detection: Haar features, cascade training, detection and OpenCV's files."""

from jaxboost.vision.cascade import Cascade
from jaxboost.vision.haar import HaarBank, haar_bank
from jaxboost.vision.training import train_cascade

__all__ = ["Cascade", "HaarBank", "haar_bank", "train_cascade"]
