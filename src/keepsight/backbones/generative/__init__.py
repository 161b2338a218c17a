"""Models that write text about an image: an image encoder, an alignment module and a language model."""
