"""The files that are typed or stored: one module for each, and one that upgrades older formats."""
