"""Any model: its weights and code, its data and wiring, and the reference networks with their training."""
