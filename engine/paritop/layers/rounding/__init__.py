"""How far the roundings that a conversion declares can move the result of one of its operators."""
