"""Reading the floor, for the terminal and the dashboard. Nothing here changes a bin or needs a worker."""
