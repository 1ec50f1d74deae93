"""From Calyx source to a profile, advice and a faster program."""
