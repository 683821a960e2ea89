"""Decides where rows must be, and cuts a plan into the stages between exchanges."""
