"""Evaluation results as tables, JSON and figures."""
