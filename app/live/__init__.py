"""Live delivery: the event stream and long polling."""
