"""Playing episodes, and packing them into micro-batches."""
