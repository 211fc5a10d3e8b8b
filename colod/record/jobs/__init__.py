"""What is known of each batch job, from its start until long after its end."""
