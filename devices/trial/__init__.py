"""The steps of a trial. They run in the child process, where the driver is loaded. Internal."""
