"""The models in the user's folder: finding them, taking snapshots of them and pairing them."""
