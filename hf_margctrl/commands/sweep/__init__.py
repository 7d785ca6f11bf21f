"""`hf-margctrl sweep`: tune several methods alike, and report each one's winner over seeds."""
