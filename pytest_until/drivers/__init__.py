"""Where the hook scripts of version 0.1.0 look for the Stop hook."""
