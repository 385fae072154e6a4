"""Makes the compiled packages around torch fit it, or it fit them."""
