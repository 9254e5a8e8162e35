"""The graph: `Variable`, `Function`, the backward pass, modes and axis names. It knows no op."""
