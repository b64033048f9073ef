"""Predicts what a collection and the training after it will take."""
