"""Distillation: a student from a restricted class learns a finished run's decisions."""
