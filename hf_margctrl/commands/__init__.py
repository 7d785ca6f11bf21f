"""What only a command does: flags into calls, folders, and what is printed."""
