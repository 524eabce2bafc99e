"""The HTTP gateway, for agents that hold no Kafka credentials."""
