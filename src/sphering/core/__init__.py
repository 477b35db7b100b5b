"""Float64 maths on small matrices."""
