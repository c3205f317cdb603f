"""Measures how soon a sweep ends on mixed GPUs, against one job per GPU and a lower bound."""
