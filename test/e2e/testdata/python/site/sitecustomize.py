"""Stands for the sitecustomize of an image or of an agent."""

print("the pod's own option works", flush=True)
