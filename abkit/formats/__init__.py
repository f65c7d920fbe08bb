"""What abkit reads and stores: one module for each kind of file."""
