"""FlowDrop's message routes."""
