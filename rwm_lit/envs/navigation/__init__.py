"""Navigation: one task over two simulators, our Rooms and AI2-THOR."""
