"""Live delivery: the event stream and the held poll."""
