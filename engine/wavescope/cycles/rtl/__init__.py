"""The profile of any other design: signal activity, state registers and handshakes."""
