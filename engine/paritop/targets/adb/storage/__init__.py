"""paritop's files on a device: pushing them once, sharing them, and evicting them."""
