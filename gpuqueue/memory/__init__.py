"""Works out what a job needs of a GPU: its kind, the kind's estimate, and the meter that measures it."""
