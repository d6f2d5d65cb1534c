"""What a cell, its lock and its evidence are."""
