"""Does each setting of `[tuning]` help a service, beyond what colod does by default?"""
