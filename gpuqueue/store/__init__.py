"""The only code that knows Redis keys or imports rq. Each change of a job's state is one script in lua/."""
