"""From config files to a trainer, or to a stored policy."""
