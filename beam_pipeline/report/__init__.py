"""The HTML report and anchor tuning. `figures` and `findings` run in every build, so they import nothing heavy."""
