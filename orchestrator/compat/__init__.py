"""Everything that relies on the insides, or on the version, of another library."""
