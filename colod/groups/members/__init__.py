"""Who belongs to which group: units, matched processes and `colodctl run`."""
