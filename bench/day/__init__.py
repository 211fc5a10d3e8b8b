"""A whole day in minutes: a service and four kinds of batch work, under each way of sharing the host."""
