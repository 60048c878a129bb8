"""Pure tensor functions: advantages, losses and the SCR formulas."""
