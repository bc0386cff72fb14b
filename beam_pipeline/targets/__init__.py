"""Anchors, matching, box coding and views. NumPy only; a box is x1, y1, x2, y2 in pixels."""
