"""Trading compute for memory: schedules that run some nodes more than once."""
