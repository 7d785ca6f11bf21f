"""What differs between kinds of input, in one file each."""
