"""Tables, plots, the HTML report and W&B views."""
