"""The PTransforms. Their logic lives in plain functions elsewhere; these files only wire it."""
