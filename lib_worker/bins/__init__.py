"""The bins on disk, and the one commit protocol that changes them."""
