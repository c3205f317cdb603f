"""Works out which jobs of a script wait for which."""
