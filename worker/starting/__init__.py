"""Deciding which jobs start here, and claiming them."""
