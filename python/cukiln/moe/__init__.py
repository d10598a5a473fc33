"""Routing and dispatch for mixtures of experts."""
