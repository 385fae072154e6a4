"""`doctor --error`: joins the failure of a user's program with what doctor has probed and tried."""
