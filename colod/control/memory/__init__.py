"""Memory: standing protection for services, and a moving ceiling on BE."""
