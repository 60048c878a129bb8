"""What a run writes: its folder, checkpoints, episode records and export."""
