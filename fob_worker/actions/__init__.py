"""What an operator can do. Each action takes the Floor and JSON arguments, and returns JSON."""
