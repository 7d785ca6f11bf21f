"""The parts that trainers hold or share."""
