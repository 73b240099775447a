"""What a running worker knows of itself, cheaply: for the dashboard, /metrics and alerts."""
