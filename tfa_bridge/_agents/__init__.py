"""What each stock agent accepts, and the transforms that get an env there."""
