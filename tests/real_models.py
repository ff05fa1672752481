"""Real small models, made once and kept between runs."""
