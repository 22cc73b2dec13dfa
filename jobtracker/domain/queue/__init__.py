"""What `admit` reasons with: jobs' needs, the limits and nodes that they share, and how those fill over time."""
