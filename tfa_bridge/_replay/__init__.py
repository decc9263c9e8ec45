"""Experience replay: an embedded store, a client for real Reverb, and Reverb's API over both."""
