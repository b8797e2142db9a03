"""Blend, harden, train and threshold: arrays in, model out."""
