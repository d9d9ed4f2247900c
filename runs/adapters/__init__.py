"""They move bytes and hold no policy. Only the gateway imports them."""
