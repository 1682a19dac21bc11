"""FlowDrop's tables."""
