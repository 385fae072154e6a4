"""What a resolution means for one environment, and the changes that are refused."""
