"""Methods that learn to caption images and to answer questions about them."""
