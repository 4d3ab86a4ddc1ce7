"""The law of a prediction over retrainings."""
