"""FlowDrop's queries and responses."""
