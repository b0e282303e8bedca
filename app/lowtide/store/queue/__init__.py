"""Jobs as workers see them: whose turn it is, who holds a job, and how a worker hears of one."""
