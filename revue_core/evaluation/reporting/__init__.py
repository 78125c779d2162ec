"""The HTML report and the model card of a backtest."""
