"""What is done about the figures: alerts to a webhook, and rules that freeze."""
