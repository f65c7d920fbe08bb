"""The files that are typed or stored: one module for each."""
