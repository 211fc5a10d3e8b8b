"""Project quotas on folders."""
